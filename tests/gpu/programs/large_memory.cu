// Memory that is large enough for the GPU's own pass over it. Knows nothing of Mneme: build it with
// `nvcc large_memory.cu -lcuda`. Each case launches a kernel twice, and prints "CASE ok".
#include "cases.hpp"

#include <map>
#include <random>
#include <string>
#include <vector>

__global__ void poke(char *x) { ++*x; }
__global__ void pokeThrough(char **table, size_t count) { ++*table[count - 1]; }
__global__ void warmUp() {}

constexpr size_t MiB = size_t{1} << 20;

static void fillWithNoise(char *x, size_t size) {
  static std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed)
  std::vector<char> bytes(size);
  for (char &byte : bytes)
    byte = static_cast<char>(random() | 1U);
  CHECK(cudaMemcpy(x, bytes.data(), size, cudaMemcpyDefault));
}

static char *allocate(size_t size) {
  char *x = nullptr;
  CHECK(cudaMalloc(&x, size));
  return x;
}

static bool pokes(char *x) {
  CHECK(cudaMemset(x, 5, 1));
  poke<<<1, 1>>>(x);
  poke<<<1, 1, 16>>>(x);
  return valueAt(x) == 7;
}

// 6 MiB, of which the second is zeros.
static bool pokesKind(const std::string &kind) {
  const size_t size = 6 * MiB;
  char *x = nullptr;
  if (kind == "device")
    x = allocate(size);
  else if (kind == "pool")
    CHECK(cudaMallocAsync(&x, size, nullptr));
  else if (kind == "vmm")
    x = static_cast<char *>(mapPages(3));
  else if (kind == "managed")
    CHECK(cudaMallocManaged(&x, size));
  else
    CHECK(cudaMallocHost(&x, size));
  fillWithNoise(x, size);
  CHECK(cudaMemset(x + MiB, 0, MiB));
  return pokes(x + (3 * MiB));
}

// Allocations of awkward lengths, which only the end of a large table points to.
static bool lengths() {
  std::vector<char *> pointers;
  for (const size_t base : {0, 1024, 65536, 300 * 1024})
    for (const size_t more : {1, 7, 8, 15, 16, 17, 63, 64, 65, 959, 961, 1023, 1024})
      fillWithNoise(pointers.emplace_back(allocate(base + more)), base + more);
  fillWithNoise(allocate(64 * MiB) + (32 * MiB), 1); // Nothing points to it.
  const size_t count = (MiB / sizeof(char *)) + 1;
  pointers.insert(pointers.begin(), count - pointers.size(), nullptr);
  char *table = allocate(count * sizeof(char *));
  CHECK(cudaMemcpy(table, pointers.data(), count * sizeof(char *), cudaMemcpyDefault));
  for (const size_t shared : {0, 16})
    pokeThrough<<<1, 1, shared>>>(reinterpret_cast<char **>(table), count);
  return cudaDeviceSynchronize() == cudaSuccess;
}

// The kernel can reach 95% of the GPU's memory, nearly all of it zeros.
static bool nearlyFull() {
  size_t free = 0;
  size_t total = 0;
  CHECK(cudaMemGetInfo(&free, &total));
  const size_t size = total / 100 * 95;
  char *x = allocate(size);
  CHECK(cudaMemset(x, 0, size));
  return pokes(x + size - 1);
}

static bool full() {
  char *x = allocate(8 * MiB);
  fillWithNoise(x, 8 * MiB);
  cudaFuncAttributes loaded{};
  CHECK(cudaFuncGetAttributes(&loaded, poke));
  CHECK(cudaMemset(x, 0, 1));
  warmUp<<<1, 1>>>();
  void *filler = nullptr;
  for (size_t size = size_t{1} << 40; size >= MiB;)
    if (cudaMalloc(&filler, size) != cudaSuccess)
      size /= 2;
  (void)cudaGetLastError();
  return pokes(x + (4 * MiB));
}

int main(int argc, char **argv) {
  std::map<std::string, std::function<bool()>> cases{
      {"lengths", lengths}, {"nearly_full", nearlyFull}, {"full", full}};
  for (const char *kind : {"device", "pool", "vmm", "managed", "pinned"})
    cases[kind] = [kind] { return pokesKind(kind); };
  return runCase(argc, argv, cases);
}
