// One launch, among secrets: beside its arrays, in another allocation, and in its output's old
// contents.
#include "vendor_macros.cuh"

constexpr int Count = 1024;

#include "launching.hpp"

KERNEL shift(INDEX const float *x, float *y) { y[THREAD] = x[THREAD] + 1; }

int main() {
  static constexpr float Secret = 12345.678F;
  const auto secret = [](int) { return Secret; };
  auto *pool = filled<float>(5 * Count, secret);
  filled<float>(Count, secret);
  float *x = pool + 100;
  fill(x, Count, [](int at) { return 0.5F + static_cast<float>(at); });
  launch(shift, x, pool + 3000);
  return finish();
}
