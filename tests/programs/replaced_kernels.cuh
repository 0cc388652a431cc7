// Kernels for `mneme run`. Each edit adds 1 to *witness, so that a program can tell how many of its
// launches were really replaced. EDIT 1 is right. EDIT 2 is wrong from step 50 to 99.
#pragma once

#include "vendor_macros.cuh"

constexpr int Count = 1000;

CONSTANT float gain;
DEVICE float offset;
DEVICE int calls;

struct Doubling {};
struct Arrays {
  const float *x;
  float *y;
  int n;
};

inline DEVICE void testify(int thread, int *witness) {
  if (EDIT != 0 && thread == 0)
    atomicAdd(witness, 1);
}

KERNEL axpy(INDEX int n, float a, const float *x, float *y, int step, int *witness) {
  if (const int i = THREAD; i < n)
    y[i] += (a * x[i]) + static_cast<float>(EDIT == 2 && step >= 50 && step < 100 && i == 7);
  testify(THREAD, witness);
}

KERNEL weigh(INDEX const float *x, float *y, int *witness) {
  if (const int i = THREAD; i < Count)
    y[i] += (gain * x[i]) + offset;
  if (THREAD == 0)
    calls += 1;
  testify(THREAD, witness);
}

KERNEL mark(INDEX const float *x, float *y, const float *other, int *witness) {
  if (const int i = THREAD; i < Count)
    y[i] += x[i] + (other == nullptr ? 1.0F : other == x ? 2.0F : 3.0F);
  testify(THREAD, witness);
}

KERNEL apply(INDEX Doubling /*functor*/, Arrays arrays, int *witness) {
  if (const int i = THREAD; i < arrays.n)
    arrays.y[i] += 2 * arrays.x[i];
  testify(THREAD, witness);
}

KERNEL follow(INDEX const Arrays *arrays, int *witness) {
  if (const int i = THREAD; i < Count)
    arrays->y[i] += arrays->x[i];
  testify(THREAD, witness);
}

/// No edit changes its instructions. EDIT 3 changes its table.
KERNEL lookUp(INDEX float *y) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): device code cannot index a std::array.
  static const float table[] = {1, 2, 3, 5, 8, 13, EDIT == 3 ? 20 : 21, 34};
  if (const int i = THREAD; i < Count)
    y[i] += table[i % 8];
}
