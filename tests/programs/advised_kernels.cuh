// Kernels whose edits differ from them by little. EDIT 1 only rounds differently.
#pragma once

#include "vendor_macros.cuh"

// NOLINTBEGIN(misc-definitions-in-headers, misc-use-internal-linkage): one file includes them.
constexpr int Count = 4096;

DEVICE inline float third(float value) { return EDIT == 0 ? value / 3 : value * (1.0F / 3); }

/// It rounds towards zero.
DEVICE inline unsigned short bfloat16(float value) {
  unsigned bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return static_cast<unsigned short>(bits >> 16);
}

/// Element 7 is far smaller than the others, and EDIT 2 makes it 3% too low. EDIT 3 makes them all
/// too low by one part in 10,000.
KERNEL lopsided(INDEX const float *large, float *y) {
  const int i = THREAD;
  const float factor = EDIT == 3 ? 0.9999F : 1;
  y[i] = third(large[i]) * (EDIT == 2 && i == 7 ? 0.97F : factor);
}

/// Most are differences of large terms. The last quarter are small and no differences.
KERNEL mixed(INDEX const float *large, const float *normal, float *y) {
  const int i = THREAD;
  y[i] =
      i < Count * 3 / 4 ? third(large[i + 8]) - (large[Count + 7 - i] / 3) + normal[i] : normal[i];
}

/// All are differences of large terms.
KERNEL cancelling(INDEX const float *large, const float *normal, float *y) {
  const int i = THREAD;
  y[i] = third(large[i + 8]) - (large[Count - 1 - i + 8] / 3) + normal[i];
}

struct BFloat16 {
  unsigned short bits;
};

KERNEL twoTypes(INDEX const float *normal, float *wide, BFloat16 *narrow) {
  const int i = THREAD;
  wide[i] = third(normal[i]);
  narrow[i].bits = bfloat16(normal[i]) + (EDIT != 0 && i % 5 == 0 ? 1 : 0);
}

/// As cuDNN's kernels do, it says f16 and writes bf16. EDIT 2 is 8% too high.
KERNEL attend_f16(INDEX const float *normal, void *out) { // NOLINT(readability-identifier-naming)
  const int i = THREAD;
  const unsigned short bits = bfloat16(normal[i] * (EDIT == 2 ? 1.08F : 1));
  static_cast<unsigned short *>(out)[i] = bits + (EDIT == 1 && i % 5 == 0 ? 1 : 0);
}
// NOLINTEND(misc-definitions-in-headers, misc-use-internal-linkage)
