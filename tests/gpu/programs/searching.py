"""PyTorch programs for origins, hunts and small records: `python searching.py CASE`."""

import sys
import time

import torch
import triton
import triton.language as tl

BAD_STEP = 137


@triton.jit
def gather(table, places, out, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(out + at, tl.load(table + tl.load(places + at)))


def steps(harm, count=300, dtype=torch.float32):
    """In one step, the table gets a negative number, or an index is far out of bounds."""
    size = 1 << 20
    table = torch.rand(size, device="cuda", dtype=dtype) + 1
    out = torch.empty_like(table)
    for step in range(count):
        places = torch.randint(0, size, (size,), device="cuda")
        if step == BAD_STEP and harm == "nan":
            table[places[5]] = -1.0
        elif step == BAD_STEP:
            places[5] = 1 << 40
        gather[(size // 1024,)](table, places, out, block=1024)
        loss = torch.log(out).mean()  # The first NaN.
        if step % 50 == 49:
            print(loss.item())


def nan():
    steps("nan")


def nan_in_bf16():
    steps("nan", 140, torch.bfloat16)


def oob():
    steps("oob")


def cached_block():
    """A small kernel, while the allocator holds a large free block."""
    import mneme

    large = torch.randn(int(sys.argv[2]) << 19, device="cuda", dtype=torch.bfloat16)
    del large
    x = torch.randn(1024, 2048, device="cuda", dtype=torch.bfloat16)
    torch.nn.functional.silu(x[:1])  # The program would pause for loading the kernel anyway.
    torch.cuda.synchronize()
    start = time.perf_counter()
    with mneme.record_scope():
        torch.nn.functional.silu(x)
    torch.cuda.synchronize()
    print(f"pause: {(time.perf_counter() - start) * 1e6:.0f} us")


def sizes():
    """Each operator has one launch shape. Each of its sizes comes twice, with other tensors."""
    kept = []
    for size in (1024, 2048, 4096, 8192) * 2:
        kept += [x := torch.ones(4096, size, device="cuda", dtype=torch.bfloat16), x.clone()]
        kept += [torch.nn.functional.layer_norm(x[:512], (size,)), x @ x.T]


def training():
    """Masks, a backward pass, a compiled function with symbolic sizes, and the profiler."""
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, 0.0, batch_first=True).cuda().half()
    mask = torch.full((32, 32), -torch.inf, device="cuda", dtype=torch.half).triu(1)
    compiled = torch.compile(lambda x: (x.sin() + 1).sum(), dynamic=True, fullgraph=True)
    for step in range(2):
        with torch.cuda.nvtx.range(f"step {step}"):
            x = torch.randn(8 + step, 32, 64, device="cuda", dtype=torch.half)
            loss = compiled(layer(x, mask).float())
            loss.backward()  # The backward pass.
        print(loss.item(), torch._dynamo.utils.counters["stats"]["unique_graphs"])
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        torch.ones(3).exp()
    print(len(profile.events()))


def eager():
    """Steps that take as long as launching them does."""
    layers = [torch.nn.Linear(64, 64), torch.nn.LayerNorm(64), torch.nn.GELU()] * 4
    model, x = torch.nn.Sequential(*layers).cuda(), torch.randn(32, 64, device="cuda")
    times = []
    for _ in range(300):
        start = time.perf_counter()
        model(x).sum().backward()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    print(f"step: {sorted(times)[len(times) // 2] * 1e6:.1f} us")


def language_model():
    """One training step of a Llama with 1.2 billion parameters."""
    from transformers import LlamaConfig, LlamaForCausalLM

    import mneme

    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "vocab_size": 128256}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8}
    config = LlamaConfig(**sizes, **heads, num_hidden_layers=16, tie_word_embeddings=True)
    torch.manual_seed(0)
    torch.set_default_dtype(torch.bfloat16)
    with torch.device("cuda"):
        model = LlamaForCausalLM(config)
    torch.set_default_dtype(torch.float32)
    tokens = torch.randint(0, 128000, (2, 512), device="cuda")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    for step in range(3):
        with mneme.record_scope(step == 2, all_threads=True):
            model(tokens, labels=tokens).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
