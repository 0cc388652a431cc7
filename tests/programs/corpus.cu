// Twenty kernels for a regression gate. The macros make one wrong, one slower, and one absent.
#include "vendor_macros.cuh"

constexpr int Count = 1 << 13;

#include "launching.hpp"

#include <utility>

#ifndef WRONG
#define WRONG 99
#endif
#ifndef SLOW
#define SLOW 99
#endif
#ifndef KERNELS
#define KERNELS 20
#endif

template <int Number> KERNEL stage(INDEX const int *in, int *out) {
  int value = 0;
  for (volatile int round = 0; round < (Number == SLOW ? 120 : 2); round = round + 1)
    value = static_cast<const volatile int *>(in)[THREAD];
  out[THREAD] = value + 1000 + Number + static_cast<int>(Number == WRONG);
}

int main() {
  const int *in = filled<int>(Count, [](int at) { return at; });
  int *out = zeros<int>();
  [&]<int... Number>(std::integer_sequence<int, Number...>) {
    (launch(stage<Number>, in, out), ...);
  }(std::make_integer_sequence<int, KERNELS>());
  return finish();
}
