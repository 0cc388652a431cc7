// Kernels in which one value counts only once another has changed. In each, EDIT 1 gets that case
// wrong, and EDIT 2 is right.
#pragma once

#include "vendor_macros.cuh"

// NOLINTBEGIN(misc-definitions-in-headers, misc-use-internal-linkage): one file includes them.
constexpr int Count = 1024;

DEVICE int isOn;
DEVICE unsigned shift;
DEVICE float gain, bias;

/// Adds to y[i]. An edit also adds 1 to *witness, which counts the launches that were replaced.
inline DEVICE void add(float *y, int i, float value, int *witness) {
  y[i] += value * static_cast<float>(1 + (i % 3));
  if (EDIT != 0 && i == 0)
    atomicAdd(witness, 1);
}

inline DEVICE bool honours(bool condition) { return EDIT != 1 && condition; }
inline DEVICE int endOf(int n, bool dropsTail) { return EDIT == 1 && dropsTail ? n / 4 * 4 : n; }

KERNEL factorInThirdMode(INDEX const float *x, float *y, int mode, float factor, int *witness) {
  add(y, THREAD, honours(mode == 2) ? factor * x[THREAD] : x[THREAD], witness);
}

KERNEL tailInFourthMode(INDEX const float *x, float *y, int n, int mode, int *witness) {
  if (const int i = THREAD; i < endOf(n, mode == 3))
    add(y, i, mode == 3 ? 2 * x[i] : x[i], witness);
}

KERNEL tailUnderGlobal(INDEX const float *x, float *y, int n, int *witness) {
  if (const int i = THREAD; i < endOf(n, isOn != 0))
    add(y, i, isOn != 0 ? 2 * x[i] : x[i], witness);
}

KERNEL offsetUnderGlobal(INDEX const float *x, float *y, unsigned offset, int *witness) {
  add(y, THREAD, x[(THREAD + (honours(isOn != 0) ? offset : 0)) % Count], witness);
}

KERNEL globalUnderFlag(INDEX const float *x, float *y, bool shifts, int *witness) {
  add(y, THREAD, x[(THREAD + (honours(shifts) ? shift : 0)) % Count], witness);
}

KERNEL globalUnderGlobal(INDEX const float *x, float *y, int *witness) {
  add(y, THREAD, x[(THREAD + (honours(isOn != 0) ? shift : 0)) % Count], witness);
}

KERNEL gainUnderGlobal(INDEX const float *x, float *y, int *witness) {
  add(y, THREAD, honours(isOn != 0) ? gain * x[THREAD] : x[THREAD], witness);
}

KERNEL biasUnderGlobal(INDEX const float *x, float *y, int *witness) {
  add(y, THREAD, honours(isOn == 1) ? bias + x[THREAD] : x[THREAD], witness);
}

KERNEL biasUnderFlag(INDEX const float *x, float *y, bool isBiased, int *witness) {
  add(y, THREAD, honours(isBiased) ? bias + x[THREAD] : x[THREAD], witness);
}

KERNEL arrayUnderFlag(INDEX const float *x, float *y, const float *biases, bool isBiased,
                      int *witness) {
  add(y, THREAD, honours(isBiased) ? biases[THREAD] + x[THREAD] : x[THREAD], witness);
}
// NOLINTEND(misc-definitions-in-headers, misc-use-internal-linkage)
