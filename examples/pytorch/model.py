"""The model of docs/tutorial-pytorch.md. It knows nothing of Mneme."""

import torch

WIDTH = 2048


class RMSNorm(torch.nn.Module):
    """As in most Llama models: eight kernels, with a new tensor after each."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(WIDTH))
        self.epsilon = 1e-6

    def forward(self, x):
        wide = x.float()
        mean = wide.pow(2).mean(-1, keepdim=True)
        return self.weight * (wide * torch.rsqrt(mean + self.epsilon)).to(x.dtype)


torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(64, WIDTH), RMSNorm(), torch.nn.Linear(WIDTH, 64))
model = model.to("cuda", torch.bfloat16)
batch = torch.randn(4096, 64, device="cuda", dtype=torch.bfloat16)

if __name__ == "__main__":
    with torch.no_grad():
        for _ in range(10):
            result = model(batch)
    print(f"mean {result.float().mean().item():.4f}")
