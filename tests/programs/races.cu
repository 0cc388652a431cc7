// Plain kernels, for which tests/race_suite.py and tests/race_edits.py have edits with races.
#include "vendor_macros.cuh"

constexpr int Count = 64 * 256;

#include "launching.hpp"

/// Each block of 256 reverses its elements.
KERNEL mirror(INDEX const int *x, int *y) { y[THREAD] = x[THREAD ^ 255]; }

KERNEL total(INDEX const int *x, int *sum) { atomicAdd(sum, x[THREAD] & 255); }

/// Each block gets the sum of the first elements of all blocks up to it.
KERNEL prefix(INDEX const int *x, int *y, [[maybe_unused]] unsigned *scratch) {
  int sum = 0;
  for (int at = 0; at <= THREAD; at += 256)
    sum += x[at] & 255;
  y[THREAD] = sum;
}

KERNEL increment(INDEX const int *x, int *y, int n) {
  if (THREAD < n)
    y[THREAD] = x[THREAD] + 1;
}

/// It has a race of its own: a load before an atomic, which only saves time.
KERNEL largest(INDEX const int *x, int *top) {
  if (x[THREAD] > *top)
    atomicMax(top, x[THREAD]);
}

/// So does this one, and its result depends on the order of its threads.
KERNEL restart(INDEX const int *x, int *sum) {
  if (THREAD == 0)
    *sum = 0;
  atomicAdd(sum, THREAD == 255 ? x[0] : 0);
}

#ifdef __CUDACC__
KERNEL across(const int *x, int *y, [[maybe_unused]] int *scratch) {
  y[THREAD] = x[Count - 1 - THREAD];
}

KERNEL consume([[maybe_unused]] const int *x, const int *weights, int *y) {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
  y[THREAD] = x[THREAD] ^ weights[THREAD];
}

/// It has a race between warps, on a word of shared memory that does not matter.
KERNEL careless(const int *x, int *y) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): device code cannot index a std::array.
  __shared__ volatile int tile[257];
  tile[threadIdx.x] = x[THREAD];
  if (threadIdx.x == 0)
    tile[256] = 1;
  [[maybe_unused]] const int unused = tile[256];
  __syncthreads();
  y[THREAD] = tile[threadIdx.x ^ 255];
}

/// Its launch is far larger than a log's sample.
KERNEL wide(int *y) { y[THREAD] = THREAD; }

void launchTheGpusOwn(int *x) {
  launch(careless, x, zeros<int>());
  launchOver(1 << 21, wide, zeros<int>(1 << 21));
  int *y = zeros<int>();
  int *scratch = zeros<int>();
  std::vector<void *> arguments{static_cast<void *>(&x), static_cast<void *>(&y),
                                static_cast<void *>(&scratch)};
  cudaLaunchCooperativeKernel(reinterpret_cast<void *>(across), Count / 256, 256, arguments.data());
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t dependent{Count / 256, 256, 0, nullptr, &overlap, 1};
  cudaLaunchKernelEx(&dependent, consume, y, x, zeros<int>());
}
#endif

int main() {
  const auto value = [](int at) { return 1 + (at * 7919 % 1009); };
  int *x = filled<int>(Count, value);
  launch(mirror, x, zeros<int>());
  launch(total, x, zeros<int>(1));
  launch(prefix, x, zeros<int>(), zeros<unsigned>());
  launchOver(1001, increment, filled<int>(1001, value), zeros<int>(1001), 1001);
  launch(largest, x, zeros<int>(1));
  launchOver(256, restart, x, zeros<int>(1));
#ifdef __CUDACC__
  launchTheGpusOwn(x);
#endif
  return finish();
}
