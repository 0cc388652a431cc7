// The kernels that with_kernel_tuner.py gives to both tuners.
//
//   PROGRAM N   launches the stencil on N x N points, and the product of two 1024 x 1024 matrices
#ifndef DEPTH
#define DEPTH 16
#define UNROLL 1
#define PADDING 0
#define TRANSPOSE 0
#endif

extern "C" __global__ void stencil(float *next, const float *now, int n) {
  const int x = static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x);
  const int y = static_cast<int>((blockIdx.y * blockDim.y) + threadIdx.y);
  const int at = (y * n) + x;
  if (x > 0 && y > 0 && x < n - 1 && y < n - 1)
    next[at] = (now[at - n] + now[at + n] + now[at - 1] + now[at + 1]) / 4;
}

constexpr int Side = 1024;
constexpr int Tile = 16;
constexpr int Unroll = UNROLL;

extern "C" __global__ void product(float *c, const float *a, const float *b) {
  // NOLINTBEGIN(modernize-avoid-c-arrays): device code cannot index a std::array.
  __shared__ float left[Tile][DEPTH + PADDING];
  __shared__ float right[DEPTH * Tile];
  // NOLINTEND(modernize-avoid-c-arrays)
  const unsigned x = threadIdx.x;
  const unsigned y = threadIdx.y;
  const unsigned row = (blockIdx.y * Tile) + y;
  const unsigned column = (blockIdx.x * Tile) + x;
  const unsigned first = TRANSPOSE != 0 ? x * DEPTH : x;
  const unsigned step = TRANSPOSE != 0 ? 1 : Tile;
  float sum = 0;
  for (unsigned start = 0; start < Side; start += DEPTH) {
    for (unsigned k = 0; k < DEPTH; k += Tile) {
      left[y][k + x] = a[(row * Side) + start + k + x];
      right[first + ((k + y) * step)] = b[((start + k + y) * Side) + column];
    }
    __syncthreads();
#pragma unroll Unroll
    for (unsigned k = 0; k < DEPTH; ++k)
      sum += left[y][k] * right[first + (k * step)];
    __syncthreads();
  }
  c[(row * Side) + column] = sum;
}

#ifndef __CUDACC_RTC__
#include <string>
#include <vector>

float *filled(int side, float most) {
  std::vector<float> values(static_cast<std::size_t>(side) * side);
  for (std::size_t at = 0; at < values.size(); ++at)
    values[at] = most * static_cast<float>(at * 7919 % 1009) / 1009;
  float *array = nullptr;
  cudaMalloc(&array, values.size() * sizeof(float));
  cudaMemcpy(array, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice);
  return array;
}

int main(int /*argc*/, char **argv) {
  const int n = std::stoi(argv[1]);
  const dim3 block(Tile, Tile);
  stencil<<<dim3(n / Tile, n / Tile), block>>>(filled(n, 0), filled(n, 1), n);
  product<<<dim3(Side / Tile, Side / Tile), block>>>(filled(Side, 0), filled(Side, 1),
                                                     filled(Side, 2));
  return cudaDeviceSynchronize();
}
#endif
