"""Launches Triton kernels as a script would: by hand, or with `compile` through torch.compile."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def shifted(values, shift):
    return values + shift


@triton.heuristics({"has_bias": lambda arguments: arguments["bias"] is not None})
@triton.jit
def scale(x, bias, y, n, stride, factor, block: tl.constexpr, has_bias: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    values = tl.load(x + at * stride, at < n) * factor
    if has_bias:
        values += tl.load(bias + at, at < n)
    tl.store(y + at, shifted(values, 1), at < n)


@triton.jit
def product(a, b, c, m, n, k, tile_m: tl.constexpr, tile_n: tl.constexpr, tile_k: tl.constexpr):
    down, across = tl.cdiv(m, tile_m), tl.cdiv(n, tile_n)
    rows = tl.program_id(0) // across % down * tile_m + tl.arange(0, tile_m)
    columns = tl.program_id(0) % across * tile_n + tl.arange(0, tile_n)
    total = tl.zeros((tile_m, tile_n), tl.float32)
    for start in range(0, k, tile_k):
        inner = start + tl.arange(0, tile_k)
        left = tl.load(a + rows[:, None] * k + inner[None, :])
        total = tl.dot(left, tl.load(b + inner[:, None] * n + columns[None, :]), total)
    tl.store(c + rows[:, None] * n + columns[None, :], total)


torch.manual_seed(0)
x = torch.randn(1024, 1024, device="cuda")
if sys.argv[1:] == ["compile"]:
    torch.compile(lambda values: torch.sin(values) * 3 + values)(x)
else:
    count, size, tile = x.numel() - 5, 256, len(x) // 16
    scale[(triton.cdiv(count, size),)](x, None, torch.empty_like(x), count, 1, 0.5, block=size)
    halves = x.half()
    product[(256,)](halves, halves.clone(), torch.empty_like(x), *x.shape, len(x), tile, tile, tile)
torch.cuda.synchronize()
