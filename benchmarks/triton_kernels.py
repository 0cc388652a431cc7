"""The Triton kernels of the benchmarks.

`python triton_kernels.py NAME` launches one, and with `autotune` after that it times Triton's own
search of the same configurations as `mneme tune` gets.
"""

import itertools
import json
import sys
import time

import torch
import triton
import triton.language as tl

SIZE = 4096
SPACES = {
    "normalise": {"block": [128, 256, 512, 1024, 2048, 4096], "num_warps": [2, 4, 8, 16]},
    "product": {
        "tile_m": [64, 128],
        "tile_n": [64, 128, 256],
        "num_warps": [4, 8],
        "num_stages": [2, 4],
    },
}


@triton.jit
def normalise(x, y, n, block: tl.constexpr):
    row = tl.program_id(0) * n
    squares = tl.zeros([block], tl.float32)
    for start in range(0, n, block):
        at = start + tl.arange(0, block)
        values = tl.load(x + row + at, at < n, 0.0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / n + 1e-6)
    for start in range(0, n, block):
        at = start + tl.arange(0, block)
        tl.store(y + row + at, tl.load(x + row + at, at < n) * scale, at < n)


@triton.jit
def product(a, b, c, n, tile_m: tl.constexpr, tile_n: tl.constexpr):
    rows = tl.program_id(0) * tile_m + tl.arange(0, tile_m)
    columns = tl.program_id(1) * tile_n + tl.arange(0, tile_n)
    total = tl.zeros((tile_m, tile_n), tl.float32)
    for start in range(0, n, 64):
        inner = start + tl.arange(0, 64)
        left = tl.load(a + rows[:, None] * n + inner[None, :])
        total = tl.dot(left, tl.load(b + inner[:, None] * n + columns[None, :]), total)
    tl.store(c + rows[:, None] * n + columns[None, :], total)


def configuration(point):
    options = {name: value for name, value in point.items() if name.startswith("num_")}
    return triton.Config({k: v for k, v in point.items() if k not in options}, **options)


def main(name, mode=""):
    torch.manual_seed(0)
    x, other, y = (torch.randn(SIZE, SIZE, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    kernel, space = globals()[name], SPACES[name]
    arguments = (x, y, SIZE) if kernel is normalise else (x, other, y, SIZE)

    def grid(meta):
        return (SIZE,) if kernel is normalise else (SIZE // meta["tile_m"], SIZE // meta["tile_n"])

    if not mode:
        kernel[grid](*arguments, **{axis: values[0] for axis, values in space.items()})
        torch.cuda.synchronize()
        print(json.dumps(space))
        return
    points = [dict(zip(space, each, strict=True)) for each in itertools.product(*space.values())]
    tuner = triton.autotune(list(map(configuration, points)), key=[])(kernel)
    torch.cuda.synchronize()
    start = time.perf_counter()
    tuner[grid](*arguments)
    torch.cuda.synchronize()
    best = {axis: tuner.best_config.all_kwargs()[axis] for axis in space}
    print(json.dumps({"seconds": time.perf_counter() - start, "best": best}))


if __name__ == "__main__":
    main(*sys.argv[1:])
