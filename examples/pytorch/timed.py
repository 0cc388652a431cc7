"""Times the model of model.py, as PyTorch runs it and as a CUDA graph."""

import time

import torch
from model import batch, model


def microseconds(step, steps=2000):
    step()  # The first one loads the kernels.
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / steps * 1e6


with torch.no_grad():
    eager = microseconds(lambda: model(batch))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        model(batch)
    print(f"a step takes {eager:.1f} us, and {microseconds(graph.replay):.1f} us as a graph")
