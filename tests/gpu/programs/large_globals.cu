// A kernel with 4 MiB of globals. Every EDIT but 0 is wrong.
#ifndef EDIT
#define EDIT 0
#endif

constexpr unsigned Size = 1 << 19;

__device__ float input[Size];
__device__ float output[Size];
__device__ float gain;
__device__ float offsets[4] = {1, 2, 3, EDIT == 5 ? 5 : 4};
__device__ float spare[64];
#ifdef POINTER
__device__ float *source = input;
#define SOURCE source
#else
#define SOURCE input
#endif

__global__ void amplify() {
  const unsigned i = (blockIdx.x * blockDim.x) + threadIdx.x;
  if (EDIT != 1 || i != 77) {
    output[i] = (gain * SOURCE[EDIT == 2 ? i ^ 1U : i]) + offsets[i % 4];
  }
  if (EDIT == 3 && i == Size - 1) {
    output[i + 1] = 7;
  }
  if (EDIT == 4 && i == 0) {
    spare[3] = 7;
  }
}

#ifndef __CUDACC_RTC__
#include <numeric>
#include <vector>

int main() {
  std::vector<float> values(Size);
  std::iota(values.begin(), values.end(), 1.0F);
  cudaMemcpyToSymbol(input, values.data(), sizeof input);
  cudaMemcpyToSymbol(gain, &values[1], sizeof gain);
  amplify<<<Size / 256, 256>>>();
  return cudaDeviceSynchronize() == cudaSuccess ? 0 : 1;
}
#endif
