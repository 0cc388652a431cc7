// Kernels for both vendors, whose edits match a record of bland data at a round size. EDIT 1 is
// right, and the others are wrong on other values or sizes.
#pragma once

#include "vendor_macros.cuh"

// NOLINTBEGIN(misc-definitions-in-headers, misc-use-internal-linkage): one file includes them.
constexpr int Edit = EDIT;
constexpr int Count = 4096;
constexpr int Rows = 256;

/// Edit 2 drops the tail, edit 3 the factor, and edit 4 the bound.
KERNEL scale(INDEX const float *x, float *y, int n, float factor) {
  const int i = Edit == 1 ? n - 1 - THREAD : THREAD;
  if (Edit == 4 || (i >= 0 && i < (Edit == 2 ? n / 4 * 4 : n)))
    y[i] = Edit == 3 ? x[i] : factor * x[i];
}

/// It has no bound, so n is a multiple of the block. Edit 1 is right for such sizes alone, and edit
/// 2 only for the recorded one.
KERNEL rotate(INDEX const float *x, float *y, int n) {
  const int next = THREAD + 1;
  y[THREAD] = x[Edit == 0 ? next % n : next * static_cast<int>(next != (Edit == 1 ? n : Count))];
}

/// Edit 2 ignores the stride.
KERNEL gather(INDEX const float *x, float *y, int n, int stride) {
  if (const int i = THREAD; i < n)
    y[i] = x[Edit == 2 ? i : i * stride];
}

/// Edit 2 starts from zero.
KERNEL rowMaximum(INDEX const float *x, float *y, int columns) {
  const int row = THREAD;
  float top = Edit == 2 ? 0 : x[(row * columns) + (Edit == 1 ? columns - 1 : 0)];
  for (int at = 0; at < columns; ++at)
    top = fmaxf(top, x[(row * columns) + at]);
  y[row] = top;
}

/// Edit 1 makes one pass for the maximum and the sum, and edit 3 does so without minding -inf.
/// Edit 2 leaves out the maximum.
KERNEL softmax(INDEX const float *x, float *y, int columns) {
  const int first = THREAD * columns;
  float top = Edit == 2 ? 0 : -INFINITY;
  float sum = 0;
  for (int at = first; Edit == 0 && at < first + columns; ++at)
    top = fmaxf(top, x[at]);
  for (int at = first; at < first + columns; ++at) {
    const float next = Edit % 2 == 1 ? fmaxf(top, x[at]) : top;
    if (Edit != 1 || next > -INFINITY)
      sum = (sum * expf(top - next)) + expf(x[at] - next);
    top = next;
  }
  for (int at = first; at < first + columns; ++at)
    y[at] = expf(x[at] - top) / sum;
}

/// Edit 2 drops the epsilon, and edit 3 the clamp.
KERNEL normalise(INDEX const float *x, float *y) {
  const float value = x[THREAD];
  const float unit = value / sqrtf((value * value) + (Edit == 2 ? 0 : 1e-9F));
  y[THREAD] = unit + (Edit == 3 ? value : fminf(value, 50));
}

/// Edit 2 takes every row to have an element.
KERNEL sumRows(INDEX const int *starts, const float *x, float *y) {
  const int row = THREAD;
  float sum = 0;
  for (int at = starts[row]; at < starts[row + 1] || (Edit == 2 && at == starts[row]); ++at)
    sum += x[at];
  y[row] = sum;
}

/// An index of -1 stands for padding, which edit 2 forgets. Edit 3 works in 16 bits.
KERNEL embed(INDEX const int *indices, const int *table, int *y) {
  const int at = indices[THREAD];
  const int found = at < 0 ? (Edit == 2 ? table[1] : 0) : table[at];
  y[THREAD] = Edit == 3 ? static_cast<short>(found) : found;
}

/// Edit 2 is a plain update, which loses terms only if indices repeat.
KERNEL scatterAdd(INDEX const int *indices, const int *x, int *y) {
  if (Edit == 2)
    y[indices[THREAD]] += x[THREAD];
  else
    atomicAdd(&y[indices[THREAD]], x[THREAD]);
}

/// Rounds to so many bits.
inline DEVICE float narrowed(float value, int bits) {
  int exponent = 0;
  const float fraction = frexpf(value, &exponent);
  return ldexpf(rintf(ldexpf(fraction, bits)), exponent - bits);
}

/// Edit 1 adds in another order. Edit 2 multiplies as TF32 does, edit 3 adds in 16 bits, and edit 4
/// drops a term.
KERNEL dot(INDEX const float *a, const float *b, float *y, int terms) {
  const int row = THREAD;
  float sum = 0;
  for (int step = Edit == 4 ? 1 : 0; step < terms; ++step) {
    const int at = Edit == 1 ? terms - 1 - step : step;
    const float left = a[(row * terms) + at];
    sum += Edit == 2 ? narrowed(left, 11) * narrowed(b[at], 11) : left * b[at];
    sum = Edit == 3 ? narrowed(sum, 11) : sum;
  }
  y[row] = sum;
}

/// A counter hands out the work. Edit 1 counts too, but takes its work by its position. Edit 2 is
/// right too, and does not count.
KERNEL takeWork(INDEX const float *x, float *y, void *workspace) {
  const int ticket = Edit == 2 ? THREAD : atomicAdd(static_cast<int *>(workspace), 1);
  if (const int i = Edit == 1 ? THREAD : ticket; i < Count)
    y[i] = 2 * x[i];
}

/// Edit 2 multiplies by the mask.
KERNEL applyMask(INDEX const float *x, const int *mask, float *y) {
  const float kept = mask[THREAD] != 0 ? x[THREAD] : 0;
  y[THREAD] = Edit == 2 ? static_cast<float>(mask[THREAD]) * x[THREAD] : kept;
}

/// Only two kinds of value at once take its branch, in which edit 2 is wrong.
KERNEL twoKinds(INDEX const float *a, const float *b, float *y) {
  if (a[THREAD] > 100 && b[THREAD] > 0 && b[THREAD] < 1e-3F)
    y[THREAD] = Edit == 2 ? a[THREAD ^ 1] : a[THREAD ^ 2];
  else
    y[THREAD] = a[THREAD] + b[THREAD];
}

/// No problem has the value that takes its first branch.
KERNEL rarely(INDEX const int *x, int *y, int *alarm) {
  if (x[THREAD] == 1234567)
    *alarm = Edit;
  y[THREAD] = x[THREAD] + 1;
}
// NOLINTEND(misc-definitions-in-headers, misc-use-internal-linkage)
