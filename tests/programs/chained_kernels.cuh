// Three kernels that pass arrays on, and the one that fuses them.
#pragma once

#include "vendor_macros.cuh"

#ifndef FUSED
KERNEL spread(INDEX const int *x, int *a, int n) {
  if (THREAD < n)
    a[THREAD] = (2 * (x[THREAD] % 1000)) + (EDIT == 1 ? 2 : 1);
}

KERNEL square(INDEX const int *a, int *b, int n) {
  if (THREAD < n)
    b[THREAD] = EDIT == 2 ? (a[THREAD] % 1009) * a[THREAD] % 1009 : a[THREAD] * a[THREAD] % 1009;
}

KERNEL shift(INDEX const int *b, int *y, int n, [[maybe_unused]] int *witness) {
  if (THREAD < n)
    y[THREAD] = (b[THREAD] + b[(THREAD + 1) % n]) % 1009;
}
#else
inline DEVICE int squared(int x) {
  const int a = (2 * (EDIT == 1 && x < 0 ? -x % 1000 : x % 1000)) + 1;
  return a * a % 1009;
}

/// It counts its own launches in `witness`.
KERNEL fused(INDEX const int *x, int *y, int n, int *witness) {
  if (THREAD < (EDIT == 2 ? n / 4 * 4 : n))
    y[THREAD] = (squared(x[THREAD]) + squared(x[(THREAD + 1) % n])) % 1009;
  if (THREAD == 0)
    ++*witness;
}
#endif
