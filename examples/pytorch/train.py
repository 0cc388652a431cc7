"""Records step 5 of a training loop, its backward pass included.

mneme record -rdb records --filter-mode scoped -- python train.py
"""

import torch

import mneme

torch.manual_seed(0)
weight = torch.randn(256, 256, device="cuda", dtype=torch.bfloat16, requires_grad=True)
batch = torch.randn(64, 256, device="cuda", dtype=torch.bfloat16)
progress = torch.zeros(1, device="cuda", dtype=torch.int32)
mneme.annotate(weight, threshold=1e-2, threshold_kind="relative", norm="linf", tag="weight")
mneme.annotate(progress, tag="step")

for step in range(8):
    progress.fill_(step)
    # The backward pass runs on PyTorch's own threads.
    with mneme.record_scope(step == 5, all_threads=True):
        loss = torch.nn.functional.gelu(batch @ weight).square().mean()
        loss.backward()
        with torch.no_grad():
            weight -= 0.5 * weight.grad
        weight.grad = None

print(f"loss {loss.item():.4f}")
