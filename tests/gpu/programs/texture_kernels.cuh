// Kernels of textures.cu, and their edits. Each edit counts its launches in `witness`.
#pragma once

#ifndef EDIT
#define EDIT 0
#endif

enum Edit : char { Original, Right, Wrong, Unwritten, FixedHandle };

__device__ inline void testify(int *witness) {
  if (EDIT != Original && blockIdx.x + blockIdx.y + threadIdx.x + threadIdx.y == 0)
    ++*witness;
}

__constant__ cudaTextureObject_t inGlobal;

extern "C" {
__global__ void neighbours(cudaTextureObject_t x, float *y, int n, int *witness) {
  const int i = static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x);
  const int wrapped = i + 1 == n ? 0 : i + 1;
  const int next = EDIT == Original ? (i + 1) % n : wrapped;
  const cudaTextureObject_t from = EDIT == FixedHandle ? 1 : x;
  if (i < n)
    y[i] =
        0.5F * (tex1Dfetch<float>(from, i) + tex1Dfetch<float>(from, EDIT == Wrong ? i + 1 : next));
  testify(witness);
}

__global__ void neighboursInMemory(const float *x, float *y, int n, int *witness) {
  const int i = static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x);
  if (i < n)
    y[i] = 0.5F * (x[i] + x[(i + 1) % n]);
  testify(witness);
}

__global__ void fromGlobal(float *y, int *witness) {
  const float own = tex1Dfetch<float>(inGlobal, static_cast<int>(threadIdx.x));
  y[threadIdx.x] = EDIT == Original ? 2 * own : own + own;
  testify(witness);
}

/// Launching it twice leaves the surface as the first launch did.
__global__ void sharpen(cudaTextureObject_t image, cudaSurfaceObject_t result, int *witness) {
  const auto x = static_cast<int>(threadIdx.x);
  const auto y = static_cast<int>(blockIdx.x);
  const float u = static_cast<float>(x) + 0.5F;
  const float v = static_cast<float>(y) + 0.5F;
  const float own = tex2D<float>(image, u, v);
  const float left = tex2D<float>(image, EDIT == Wrong ? u + 1 : u - 1, v);
  if (EDIT != Unwritten || y != 5)
    surf2Dwrite(EDIT == Original ? (2 * own) - left : (own + own) - left, result, 4 * x, y);
  testify(witness);
}

__global__ void doubled(const float *y, float *z) { z[threadIdx.x] = 2 * y[threadIdx.x]; }

__global__ void fused(cudaTextureObject_t x, float *z, int *witness) {
  const auto i = static_cast<int>(threadIdx.x);
  const int next = (i + 1) % static_cast<int>(blockDim.x);
  z[i] = 2 * (0.5F * (tex1Dfetch<float>(x, i) + tex1Dfetch<float>(x, next)));
  testify(witness);
}
}
