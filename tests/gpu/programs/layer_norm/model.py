"""A model with PyTorch's own layer norm. It knows nothing of Mneme."""

import torch

torch.manual_seed(0)
WIDTH = 4096
norm = torch.nn.LayerNorm(WIDTH)
torch.nn.init.normal_(norm.weight)
torch.nn.init.normal_(norm.bias)
model = torch.nn.Sequential(torch.nn.Linear(64, WIDTH), norm, torch.nn.Linear(WIDTH, 64))
model = model.to("cuda", torch.bfloat16)
batch = torch.randn(16384, 64, device="cuda", dtype=torch.bfloat16)

with torch.no_grad():
    for _ in range(10):
        result = model(batch)
print(f"mean {result.float().mean().item():.4f}")
