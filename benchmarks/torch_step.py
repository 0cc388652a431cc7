"""One training step: ATen, cuBLAS and cuDNN kernels over the caching allocator."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 30 * 30, 256), nn.LayerNorm(256)
).cuda()
optimizer = torch.optim.Adam(model.parameters())
loss = model(torch.randn(32, 3, 32, 32, device="cuda")).square().mean()
loss.backward()
optimizer.step()
raise SystemExit(not loss.isfinite().item())
