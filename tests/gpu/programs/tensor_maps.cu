// Stores one tile for each block through a tensor map, and the same through a plain pointer.
#include <cuda.h>

constexpr int Tile = 256;
constexpr int Tiles = 16;

__global__ void mapped(const float *x, [[maybe_unused]] const __grid_constant__ CUtensorMap y) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): device code cannot index a std::array.
  __shared__ __align__(128) float tile[Tile];
  const unsigned start = blockIdx.x % Tiles * Tile;
  tile[threadIdx.x] = 2 * x[start + threadIdx.x];
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  const auto from = static_cast<unsigned>(__cvta_generic_to_shared(tile));
  if (threadIdx.x == 0)
    asm volatile("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {%1}], [%2];"
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(&y),
                 "r"(start), "r"(from)
                 : "memory");
#endif
}

__global__ void plain(const float *x, float *y) {
  const unsigned at = (blockIdx.x % Tiles * Tile) + threadIdx.x;
  y[at] = 2 * x[at];
}

int main() {
  const cuuint64_t size = cuuint64_t{Tile} * Tiles;
  float *x = nullptr;
  float *y = nullptr;
  cudaMalloc(&x, size * sizeof(float));
  cudaMalloc(&y, size * sizeof(float));
  cudaMemset(x, 0x3f, size * sizeof(float));
  CUtensorMap map{};
  const cuuint64_t stride = 0;
  const cuuint32_t box = Tile;
  const cuuint32_t step = 1;
  cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 1, y, &size, &stride, &box, &step,
                         CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
                         CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  mapped<<<Tiles, Tile>>>(x, map);
  plain<<<Tiles, Tile>>>(x, y);
  return cudaDeviceSynchronize();
}
