"""python modules.py MODE: calls a PyTorch module in one of several ways, and prints checksums."""

import sys

import torch

WIDTH = 512


class Norm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(WIDTH, device="cuda"))
        self.epsilon = 1e-6
        self.keeps_mean = False

    def forward(self, x):
        mean = x.pow(2).mean(-1, keepdim=True)
        if self.keeps_mean:
            self.mean = mean
        return self.weight * (x * torch.rsqrt(mean + self.epsilon))


def show(name, tensor):
    print(name, repr(tensor.double().abs().sum().item()))


torch.manual_seed(0)
mode, norm = sys.argv[1], Norm()
x = torch.randn(64, WIDTH, device="cuda", requires_grad=mode == "train")
norm.keeps_mean = mode == "keep"
norm.epsilon *= 4 if mode == "epsilon" else 1
with torch.set_grad_enabled(mode == "train"):
    for _ in range(20):
        y = norm(x)
    if mode == "graph":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = norm(x)
        for _ in range(100):
            x += 0.01
            graph.replay()
show("y", y)
if mode == "keep":
    show("mean", norm.mean)
if mode == "train":
    y.square().sum().backward()
    show("dx", x.grad)
    show("dweight", norm.weight.grad)
