"""PyTorch programs whose tensors' types are hard to see: `python tensor_types.py CASE`."""

import gc
import sys

import torch
import triton
import triton.language as tl


@triton.jit
def high_half(packed, out, shift: tl.constexpr):
    at = tl.arange(0, 1024)
    tl.store(out + at, (tl.load(packed + at) >> shift).to(tl.float32))


def unsigned(dtype):
    size = dtype.itemsize
    packed = torch.randint(0, 256, (1024 * size,), dtype=torch.uint8).cuda().view(dtype)
    high_half[(1,)](packed, torch.zeros(1024).cuda(), shift=4)


def frozen():
    global weights
    weights = {"w": torch.randn(32, 48).cuda()}
    gc.freeze()
    torch.sin(weights["w"])


def history():
    torch.cuda.memory._record_memory_history()
    x = torch.randn(4096).cuda()
    for _ in range(20000):
        torch.empty(16, device="cuda")
    if sys.argv[2] == "ended":
        torch.cuda.memory._record_memory_history(None)
    torch.sin(x)
    torch.cuda.synchronize()
    print("done")


def attention():
    q, k, v = (torch.randn(2, 4, 256, 64).bfloat16().cuda() for _ in range(3))
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
        torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    if sys.argv[1].startswith("uint"):
        unsigned(getattr(torch, sys.argv[1]))
    else:
        globals()[sys.argv[1]]()
    torch.cuda.synchronize()
