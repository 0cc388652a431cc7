// Kernels for choosing launches by their origin, for hunting a bad one, and for trimming.
#pragma once

#include "vendor_macros.cuh"

constexpr int Count = 1024;
/// In floats. The pool of the case `pool` has four times this many.
constexpr int Far = 1 << 20;

struct View {
  void *record;
  float *data;
  int size;
};

KERNEL step(INDEX float *y, int n) {
  if (const int i = THREAD; i < n)
    y[i] += 1;
}

KERNEL relax(INDEX View from, View to) { to.data[THREAD] = from.data[THREAD] / 2; }

template <class T> KERNEL root(INDEX const T *x, T *y) { y[THREAD] = sqrt(x[THREAD]); }

KERNEL set(INDEX float *y, float value) { y[THREAD] = value; }

KERNEL invert(INDEX const float *x, float *y) { y[THREAD] = 1 / x[THREAD]; }

KERNEL unreached(INDEX int *distance) { distance[THREAD] = THREAD % 2 != 0 ? 0x7fffffff : 0; }

KERNEL gather(INDEX const float *table, const long *places, float *y) {
  y[THREAD] = table[places[THREAD]];
}

/// It changes every chunk of 4 MiB.
KERNEL stir(INDEX float *y, int round) {
  y[THREAD * (Far / Count)] = static_cast<float>(round + THREAD);
}

/// It reads the start of `x`, and writes 128 KiB in each of two parts of `y`. EDIT 1 is wrong in
/// the second part. EDIT 2 is right, but takes its input from a copy further on in the pool.
KERNEL spread(INDEX const float *x, float *y) {
  const float value = x[THREAD + (EDIT == 2 ? Far / 2 : 0)];
  for (int at = THREAD; at < 32 * Count; at += Count) {
    y[at] = value + static_cast<float>(at);
    y[Far + at] = (value * static_cast<float>(at)) + (EDIT == 1 ? 0.5F : 0.0F);
  }
}
