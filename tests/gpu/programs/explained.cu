// Launches kernels that are each slow for one known reason, and one that is at its floor.
#include <cstdio>
#include <cuda_pipeline.h>
#include <cuda_runtime.h>
#include <vector>

constexpr int Side = 4096;
constexpr int Count = Side * Side;
constexpr int Tile = 32;
constexpr int Threads = 256;
constexpr int Rounds = 64;

// NOLINTBEGIN(misc-use-internal-linkage, modernize-avoid-c-arrays): edits replace them by name.
__device__ int place() { return static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x); }

__global__ void streaming(const float4 *in, float4 *out) { out[place()] = in[place()]; }

__global__ void strided(const float *in, float *out, int side) {
  const int row = place() / side;
  const int column = place() % side;
  const float value = in[place()];    // The coalesced load.
  out[(column * side) + row] = value; // The strided store.
}

__global__ void fewBlocks(const float *in, float *out, int count) {
  for (int at = place(); at < count; at += static_cast<int>(gridDim.x * blockDim.x))
    out[at] = 2 * in[at];
}

__global__ void conflicting(const float *in, float *out) {
  __shared__ float tile[Tile][Tile];
  const unsigned x = threadIdx.x % Tile;
  const unsigned y = threadIdx.x / Tile;
  tile[y][x] = in[place()];
  __syncthreads();
  float sum = 0;
  for (int round = 0; round < 8; ++round)
    sum += static_cast<volatile float *>(tile[x])[(y + round) % Tile]; // The column.
  out[place()] = sum;
}

__global__ void rereading(const float *in, float *out) {
  float sum = 0;
  for (int row = 0; row < Rounds; ++row)
    sum += in[(row * Threads) + threadIdx.x];
  out[place()] = sum;
}

/// The order of the additions varies, so its record is not verified.
__global__ void contending(const float *in, float *total) { atomicAdd(total, in[place()]); }

__global__ void idling(const float *in, float *out) {
  if (threadIdx.x % 32 != 0)
    return;
  for (int at = place(); at < place() + 32; ++at)
    out[at] = 2 * static_cast<const volatile float *>(in)[at];
}

__global__ void spilling(const float *in, float *out, int shift) {
  volatile float own[Rounds];
  const float value = in[place()];
#pragma unroll 1
  for (int at = 0; at < Rounds; ++at)
    own[at] = value + static_cast<float>(at);
  out[place()] = own[shift % Rounds];
}

__global__ void computing(const float *in, float *out) {
  float value = in[place()];
#pragma unroll
  for (int round = 0; round < 512; ++round)
    value = (value * 0.999F) + 0.5F;
  out[place()] = value;
}

/// Its shared memory leaves room for few blocks.
__global__ void cramped(const float *in, float *out) {
  __shared__ volatile float staged[12000];
  staged[threadIdx.x] = in[place()];
  out[place()] = staged[threadIdx.x];
}

__global__ void staging(const float4 *in, float4 *out) {
  __shared__ float4 staged[Threads];
  __pipeline_memcpy_async(&staged[threadIdx.x], &in[place()], sizeof(float4));
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  out[place()] = staged[Threads - 1 - threadIdx.x];
}

/// `Sharing` neighbours read one element, and the next ones read `Stride` elements further on.
template <class T, int Sharing, int Stride> __global__ void banked(const T *in, T *out) {
  __shared__ T staged[Threads];
  staged[threadIdx.x] = in[place()];
  __syncthreads();
  out[place()] = staged[threadIdx.x / Sharing * Stride % Threads];
}
// NOLINTEND(misc-use-internal-linkage, modernize-avoid-c-arrays)

namespace {

template <class T, int Sharing, int Stride> void launchBanked(float *in, float *out) {
  banked<T, Sharing, Stride>
      <<<Rounds, Threads>>>(reinterpret_cast<T *>(in), reinterpret_cast<T *>(out));
}

template <class T> void launchPatterns(float *in, float *out) {
  launchBanked<T, 1, 2>(in, out);
  launchBanked<T, 2, 1>(in, out);
  launchBanked<T, 4, 8>(in, out);
  launchBanked<T, 32, 1>(in, out);
}

} // namespace

int main() {
  std::vector<float> values(Count);
  for (int at = 0; at < Count; ++at)
    values[at] = 1 + (static_cast<float>(at % 1021) / 7);
  float *in = nullptr;
  float *out = nullptr;
  cudaMalloc(&in, Count * sizeof(float));
  cudaMalloc(&out, Count * sizeof(float));
  cudaMemcpy(in, values.data(), Count * sizeof(float), cudaMemcpyHostToDevice);
  cudaMemset(out, 0, Count * sizeof(float));
  auto *vectorsIn = reinterpret_cast<float4 *>(in);
  auto *vectorsOut = reinterpret_cast<float4 *>(out);

  constexpr int Blocks = Count / Threads;
  strided<<<Blocks, Threads>>>(in, out, Side);
  streaming<<<Blocks / 4, Threads>>>(vectorsIn, vectorsOut);
  fewBlocks<<<6, Threads>>>(in, out, Count / 4);
  conflicting<<<Count / Tile / Tile, Tile * Tile>>>(in, out);
  rereading<<<Blocks, Threads>>>(in, out);
  contending<<<Blocks / 16, Threads>>>(in, out);
  idling<<<Blocks, Threads>>>(in, out);
  spilling<<<Blocks / 4, Threads>>>(in, out, 5);
  computing<<<Blocks, Threads>>>(in, out);
  cramped<<<Count / 64, 64>>>(in, out);
  staging<<<Blocks / 4, Threads>>>(vectorsIn, vectorsOut);
  launchPatterns<float>(in, out);
  launchPatterns<float2>(in, out);
  launchPatterns<float4>(in, out);
  const cudaError_t result = cudaDeviceSynchronize();
  std::puts(cudaGetErrorName(result));
  return result == cudaSuccess ? 0 : 1;
}
