"""Kernels launched by Python frameworks. Knows nothing of Mneme: `python frameworks.py CASE`.

Each case prints, as JSON, sums of what it computed.
"""

import json
import sys


def sums(*tensors):
    return [float(tensor.detach().cpu().double().abs().sum()) for tensor in tensors]


def torch_step():
    """One training step: ATen, cuBLAS and cuDNN kernels over the caching allocator."""
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 16, 3),
        torch.nn.ReLU(),
        torch.nn.Flatten(),
        torch.nn.Linear(16 * 30 * 30, 256),
        torch.nn.LayerNorm(256),
    ).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    loss = model(torch.randn(32, 3, 32, 32, device="cuda")).square().mean()
    loss.backward()
    optimizer.step()
    return sums(loss.isfinite(), loss, *model.parameters())


def torch_gemm():
    """Hopper tensor-core kernels: clusters and tensor maps."""
    import torch

    torch.manual_seed(0)
    a = torch.randn(2048, 2048, device="cuda", dtype=torch.bfloat16)
    q = torch.randn(2, 8, 512, 64, device="cuda", dtype=torch.bfloat16)
    attention = torch.nn.functional.scaled_dot_product_attention(q, q, q)
    product = a @ a
    assert product.isfinite().all().item()
    assert attention.isfinite().all().item()
    return sums(product, attention)


def torch_graph():
    """Kernels that run only as nodes of a CUDA graph, on new input at each launch."""
    import torch

    x = torch.zeros(4096, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.add_(1).mul_(2)
    for _ in range(3):
        graph.replay()
    assert x[0].item() == 14
    return sums(x)


def torch_compile():
    """A transformer block, forward and backward, through Inductor's Triton kernels."""
    import torch

    torch.manual_seed(0)
    block = torch.nn.TransformerEncoderLayer(128, 4, 256, 0.0, "gelu", batch_first=True).cuda()
    output = torch.compile(block)(torch.randn(4, 64, 128).cuda())
    output.backward(torch.randn(4, 64, 128).cuda())
    return sums(output, block.linear1.weight.grad, block.self_attn.in_proj_weight.grad)


def triton_add():
    import torch
    import triton
    import triton.language as tl

    globals()["tl"] = tl  # Triton resolves names in the module's scope.

    @triton.jit
    def double(x, n, block: tl.constexpr):
        i = tl.program_id(0) * block + tl.arange(0, block)
        tl.store(x + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)

    x = torch.ones(100_000, device="cuda")
    double[(98,)](x, x.numel(), block=1024)
    assert x.sum().item() == 200_000
    return sums(x)


def triton_descriptors():
    """Tensor maps as an argument, and as the kernel makes them in memory."""
    import torch
    import triton
    import triton.language as tl
    from triton.tools.tensor_descriptor import TensorDescriptor

    globals()["tl"] = tl
    triton.set_allocator(lambda size, *_: torch.zeros(size, dtype=torch.int8, device="cuda"))

    @triton.jit
    def shift(source, y):
        target = tl.make_tensor_descriptor(y, [256, 64], [64, 1], [64, 64])
        row = tl.program_id(0) * 64
        target.store([row, 0], source.load([row, 0]) + 1)

    x = torch.arange(256.0 * 64).reshape(256, 64).cuda()
    y = torch.empty_like(x)
    shift[(4,)](TensorDescriptor.from_tensor(x, [64, 64]), y)
    assert torch.equal(y.cpu(), x.cpu() + 1)
    return sums(y)


def cupy_sum():
    import cupy

    total = int((cupy.arange(1000) * 2).sum())
    assert total == 999_000
    return [total]


def jax_step():
    """Three steps of gradient descent. XLA runs them as CUDA graphs."""
    import jax
    import numpy as np

    def loss(weights, x):
        hidden = jax.nn.standardize(jax.nn.gelu(x @ weights[0]))
        return -jax.nn.log_softmax(hidden @ weights[1])[:, 0].mean()

    @jax.jit
    def step(weights, x):
        return jax.tree.map(lambda w, g: w - 0.01 * g, weights, jax.grad(loss)(weights, x))

    normal = np.random.default_rng(0).standard_normal
    *weights, x = (normal(shape, np.float32) / 8 for shape in ((128, 256), (256, 16), (64, 128)))
    for _ in range(3):
        weights = step(weights, x)
    return [float(abs(np.asarray(each)).sum()) for each in weights]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
