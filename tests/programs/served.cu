// Launches one kernel at nine sizes, and another whose name starts with the first one's.
#include "vendor_macros.cuh"

constexpr int Count = 4096;

#include "launching.hpp"

#include <cstdio>
#include <numeric>
#include <vector>

// NOLINTBEGIN(misc-use-internal-linkage): a replay finds them by their symbols.
KERNEL window(INDEX const int *in, int *out, int n) {
  const int i = THREAD;
  for (int round = 0; i < n && round < 200; ++round)
    out[i] = static_cast<const volatile int *>(in)[(i + 1) % n] + in[i];
}

KERNEL windowShare(INDEX float *y, float whole, int count) {
  if (const int i = THREAD; i < count)
    y[i] /= whole;
}
// NOLINTEND(misc-use-internal-linkage)

int main() {
  const int *in = filled<int>(Count, [](int at) { return at % 17; });
  int *out = zeros<int>();
  for (const int size : {Count, 2048, 1792, 1536, 1280, 1024, 768, 512, 256})
    launchOver(size, window, in, out, size);
  launch(windowShare, filled<float>(Count, [](int at) { return static_cast<float>(at + 1); }), 3.0F,
         Count);
  std::vector<int> result(Count);
  copyBytes(result.data(), out, Count * sizeof(int));
  std::printf("sum %d\n", std::accumulate(result.begin(), result.end(), 0));
  return finish();
}
