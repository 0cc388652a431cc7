"""Times a Llama with random weights. It knows nothing of Mneme.

Run it alone, and under `mneme run` with a fused LlamaRMSNorm. README.md has the commands.
"""

import time
from collections.abc import Callable

import torch
from transformers import LlamaConfig, LlamaForCausalLM

PROMPT, NEW_TOKENS, NORMS = 100, 32, 50


def microseconds(work: Callable[[], object], count: int) -> float:
    """The least mean of five runs, each of `count` calls."""
    times = []
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            work()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / count * 1e6)
    return min(times)


def as_graph(work: Callable[[], object]) -> float:
    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return microseconds(graph.replay, 50)


def time_graphs(model: LlamaForCausalLM, tokens: torch.Tensor) -> None:
    length = tokens.shape[1]
    mask = torch.full((1, 1, length, length), -1e9, dtype=model.dtype, device="cuda").triu(1)
    hidden = model.model.embed_tokens(tokens)
    norm = as_graph(lambda: [model.model.norm(hidden) for _ in range(NORMS)]) / NORMS
    forward = as_graph(lambda: model(tokens, attention_mask=mask, use_cache=False))
    print(f"{length} tokens, as graphs: a norm takes {norm:.2f} us, the model {forward:.0f} us")


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    config = LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=4,
        num_attention_heads=32,
        num_key_value_heads=8,
        attn_implementation="eager",
    )
    with torch.device("cuda"):
        model = LlamaForCausalLM(config).bfloat16().eval()
        prompt = torch.randint(3, config.vocab_size, (1, PROMPT))
    options = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS, "pad_token_id": 0}
    eager = microseconds(lambda: model.generate(prompt, do_sample=False, **options), 1)
    print(f"generating eagerly: {eager / NEW_TOKENS:.0f} us a token")
    time_graphs(model, prompt)
    time_graphs(model, prompt[:, :1].clone())


if __name__ == "__main__":
    main()
