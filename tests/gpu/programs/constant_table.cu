// A filter whose weights are in constant memory. A larger TAPS reads past them.
#ifndef TAPS
#define TAPS 4
#endif
#ifndef TABLE_SIZE
#define TABLE_SIZE 4
#endif

constexpr unsigned Size = 256;

__constant__ float gain = 3;
__constant__ float weights[TABLE_SIZE] = {1, 2, 3, 4};
__device__ float input[2 * Size];
__device__ float output[Size];

__global__ void filter() {
  float sum = 0;
#pragma unroll 1
  for (unsigned tap = 0; tap < TAPS; ++tap) {
    sum += weights[tap] * input[threadIdx.x + tap];
  }
  output[threadIdx.x] = gain * sum;
}

#ifndef __CUDACC_RTC__
#include <numeric>
#include <vector>

int main() {
  std::vector<float> values(sizeof input / sizeof(float));
  std::iota(values.begin(), values.end(), 1.0F);
  cudaMemcpyToSymbol(input, values.data(), sizeof input);
  filter<<<1, Size>>>();
  return cudaDeviceSynchronize() == cudaSuccess ? 0 : 1;
}
#endif
