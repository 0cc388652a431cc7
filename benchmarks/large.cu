// Kernels with much memory: one that reads a global of 16 MiB, and one that updates 1 GiB.
constexpr unsigned TableSize = 1 << 20;

__device__ float4 table[TableSize];

__global__ void throughGlobal(float4 *out) {
  const unsigned i = (blockIdx.x * blockDim.x) + threadIdx.x;
  out[i] = table[i % TableSize];
}

__global__ void accumulate(float *sums) {
  const unsigned i = (blockIdx.x * blockDim.x) + threadIdx.x;
  sums[i] += 1.5F + static_cast<float>(i % 1024);
}

#ifndef __CUDACC_RTC__
#include <numeric>
#include <vector>

int main() {
  constexpr unsigned Sums = 256 << 20;
  std::vector<float> values(4 * TableSize);
  std::iota(values.begin(), values.end(), 1.0F);
  cudaMemcpyToSymbol(table, values.data(), sizeof table);
  float4 *out = nullptr;
  float *sums = nullptr;
  cudaMalloc(&out, 3 * sizeof table);
  cudaMalloc(&sums, Sums * sizeof(float));
  cudaMemset(sums, 0, Sums * sizeof(float));
  throughGlobal<<<3 * TableSize / 256, 256>>>(out);
  accumulate<<<Sums / 256, 256>>>(sums);
  return cudaDeviceSynchronize() == cudaSuccess ? 0 : 1;
}
#endif
