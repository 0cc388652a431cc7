// A program for Clang. `scale` uses a global that the host sets, one that only another kernel sets,
// and libdevice. It has the signature of the kernel in the record tests/fixtures/cuda.
#include <cstdio>
#include <vector>

#ifdef __CLANG_RDC__
__device__ float shaped(int value);
#else
#include "shaped.cuh"
#endif

__device__ float bias;
static __device__ int rounds;

__global__ void configure(int count) { rounds = count; }

__global__ void __launch_bounds__(512) scale(const int *in, float *out, float factor) {
  const int i = static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x);
  const float step = shaped(in[i]);
  float sums[8]{};
  for (int k = 0; k < rounds; ++k)
    for (float &sum : sums)
      sum += step;
  float total = 0;
  for (const float sum : sums)
    total += sum;
  out[i] = (total * factor) + bias;
}

// Its result depends on which multiplications are fused with additions.
__global__ void wave(float *x) { x[threadIdx.x] = (tanhf(x[threadIdx.x]) * x[0]) + sinf(x[1]); }

int main() {
  constexpr int Threads = 256;
  constexpr int Blocks = 1024;
  std::vector<int> values(static_cast<std::size_t>(Threads) * Blocks);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<int>(i * 7 % 1000);
  int *in = nullptr;
  float *out = nullptr;
  cudaMalloc(&in, values.size() * sizeof *in);
  cudaMalloc(&out, values.size() * sizeof *out);
  cudaMemcpy(in, values.data(), values.size() * sizeof *in, cudaMemcpyHostToDevice);
  const float three = 3;
  cudaMemcpyToSymbol(bias, &three, sizeof three);
  configure<<<1, 1>>>(64);
  scale<<<Blocks, Threads>>>(in, out, 2);
  float first = 0;
  cudaMemcpy(&first, out, sizeof first, cudaMemcpyDeviceToHost);
  std::printf("%g\n", first);
}
