"""Two stand-ins for PyTorch's layer norm. Their parameters are in the order of its kernel's."""

import torch
import triton
import triton.language as tl


def with_torch(n, eps, x, weight, bias, mean, rstd, y, rows=16384):
    """Each array is flat, and may run on past its tensor."""
    x, y = (torch.from_dlpack(each)[: rows * n].view(rows, n) for each in (x, y))
    weight, bias = (torch.from_dlpack(each)[:n] for each in (weight, bias))
    mean, rstd = (torch.from_dlpack(each)[:rows].view(rows, 1) for each in (mean, rstd))
    variance, average = torch.var_mean(x.float(), dim=1, correction=0, keepdim=True)
    mean.copy_(average)
    rstd.copy_(torch.rsqrt(variance + eps))
    y.copy_((x - mean) * rstd * weight + bias)


@triton.jit
def with_triton(n, eps, x, weight, bias, mean, rstd, y, BLOCK: tl.constexpr):  # noqa: N803
    """One program for each row, which must fit in BLOCK."""
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < n
    values = tl.load(x + row * n + columns, inside, 0.0).to(tl.float32)
    average = tl.sum(values) / n
    centred = tl.where(inside, values - average, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred) / n + eps)
    tl.store(mean + row, average)
    tl.store(rstd + row, scale)
    result = centred * scale * tl.load(weight + columns, inside) + tl.load(bias + columns, inside)
    tl.store(y + row * n + columns, result, inside)
