// pool MIB: a kernel reads 512 KiB and writes 512 KiB in the middle of a pool that is full of data.
#include <cstdint>
#include <cstdlib>

namespace {

constexpr int Count = 1 << 17;

__global__ void fill(float *pool, std::size_t size) {
  for (std::size_t at = (blockIdx.x * blockDim.x) + threadIdx.x; at < size;
       at += gridDim.x * blockDim.x)
    pool[at] = 1 + (static_cast<float>((at * 0x9e3779b97f4a7c15) >> 41) / (1 << 23));
}

__global__ void touch(float *middle, int count) {
  if (const int at = static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x); at < count)
    middle[count + at] = (2 * middle[at]) + static_cast<float>(at);
}

} // namespace

int main(int /*count*/, char **words) {
  const std::size_t size = std::strtoul(words[1], nullptr, 10) << 18;
  float *pool = nullptr;
  cudaMalloc(&pool, size * sizeof(float));
  fill<<<4096, 256>>>(pool, size);
  touch<<<Count / 256, 256>>>(pool + (size / 2), Count);
  return cudaDeviceSynchronize();
}
