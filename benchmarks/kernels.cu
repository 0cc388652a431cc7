// Kernels of about 3 us and 1 ms, for the benchmarks of variants and of timing.
#ifndef __CUDACC_RTC__
#include <cstdio>
#endif

__global__ void brief(const float *in, float *out, int n) {
  if (const int i = static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x); i < n)
    out[i] = (2 * in[i]) + 1;
}

__global__ void lengthy(const float *in, float *out, int rounds) {
  const unsigned i = (blockIdx.x * blockDim.x) + threadIdx.x;
  float x = in[i];
  for (int round = 0; round < rounds; ++round)
    x = (x * 0.999F) + 1;
  out[i] = x;
}

#ifndef __CUDACC_RTC__
int main() {
  constexpr int Few = 1 << 18;
  constexpr int Many = 1 << 20;
  float *small = nullptr;
  float *in = nullptr;
  float *out = nullptr;
  cudaMalloc(&small, 2 * Few * sizeof(float));
  cudaMemset(small, 1, 2 * Few * sizeof(float));
  for (float **array : {&in, &out}) {
    cudaMalloc(array, Many * sizeof(float));
    cudaMemset(*array, 1, Many * sizeof(float));
  }
  brief<<<Few / 256, 256>>>(small, small + Few, Few);
  lengthy<<<Many / 256, 256>>>(in, out, 28000);
  const cudaError_t result = cudaDeviceSynchronize();
  std::puts(cudaGetErrorName(result));
  return result == cudaSuccess ? 0 : 1;
}
#endif
