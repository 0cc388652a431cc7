"""Two ways to do what the RMSNorm of model.py does."""

import torch
import triton
import triton.language as tl


def with_torch(x, weight, epsilon):
    return weight * torch.nn.functional.rms_norm(x, weight.shape, eps=epsilon)


@triton.jit
def with_triton(x, weight, out, width, epsilon, BLOCK: tl.constexpr):  # noqa: N803
    """One program for each row."""
    columns = tl.arange(0, BLOCK)
    inside, places = columns < width, tl.program_id(0) * width + columns
    row = tl.load(x + places, inside, other=0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / width + epsilon)
    normed = (row * scale).to(out.dtype.element_ty)
    tl.store(out + places, tl.load(weight + columns, inside) * normed, inside)
