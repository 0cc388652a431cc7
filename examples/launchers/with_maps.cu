// A launcher for `transpose` on Hopper, whose kernel moves whole tiles through tensor maps.
#include <array>
#include <cuda.h>

constexpr int Tile = 32;
constexpr int Warps = 4;

__device__ unsigned inShared(const void *pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// NOLINTBEGIN(modernize-avoid-c-arrays): device code cannot index a std::array.
__global__ void transposeTiles(const __grid_constant__ CUtensorMap in,
                               const __grid_constant__ CUtensorMap out) {
  __shared__ __align__(128) float loaded[Tile][Tile];
  __shared__ __align__(128) float turned[Tile][Tile];
  __shared__ unsigned long long arrival;
  const unsigned column = blockIdx.x * Tile;
  const unsigned row = blockIdx.y * Tile;
  const bool leads = threadIdx.x + threadIdx.y == 0;
  if (leads) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async;"
                 "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%2], [%3, {%4, %5}], [%0];" ::"r"(inShared(&arrival)),
                 "n"(sizeof loaded), "r"(inShared(loaded)), "l"(&in), "r"(column), "r"(row)
                 : "memory");
  }
  __syncthreads();
  asm volatile("{ .reg .pred done; wait: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], 0;"
               "@!done bra wait; }" ::"r"(inShared(&arrival))
               : "memory");
  // Along a diagonal, the lanes of a warp use different banks in both tiles.
  for (unsigned shift = threadIdx.y; shift < Tile; shift += Warps) {
    const unsigned other = (threadIdx.x + shift) % Tile;
    turned[threadIdx.x][other] = loaded[other][threadIdx.x];
  }
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  if (leads) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::"l"(&out),
                 "r"(row), "r"(column), "r"(inShared(turned))
                 : "memory");
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

CUresult encode(CUtensorMap &map, const float *matrix, cuuint64_t rows, cuuint64_t columns) {
  const std::array<cuuint64_t, 2> sizes{columns, rows};
  const cuuint64_t stride = columns * sizeof(float);
  const std::array<cuuint32_t, 2> box{Tile, Tile};
  const std::array<cuuint32_t, 2> steps{1, 1};
  return cuTensorMapEncodeTiled(
      &map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, const_cast<float *>(matrix), sizes.data(), &stride,
      box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

/// It uses the default stream, which Mneme turns into the launch's.
CUresult withMaps(const float *in, float *out, int rows, int columns) {
  CUtensorMap source{};
  CUtensorMap target{};
  if (const CUresult status = encode(source, in, rows, columns))
    return status;
  if (const CUresult status = encode(target, out, columns, rows))
    return status;
  const dim3 grid((columns + Tile - 1) / Tile, (rows + Tile - 1) / Tile);
  transposeTiles<<<grid, dim3(Tile, Warps)>>>(source, target);
  return CUDA_SUCCESS;
}
