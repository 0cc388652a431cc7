// Kernels whose edits assume something of the recorded launch. Each edit adds 1 to *witness, so
// that a program can tell how many of its launches were really replaced.
#pragma once

#include "vendor_macros.cuh"

// NOLINTBEGIN(misc-definitions-in-headers, misc-use-internal-linkage): one file includes them.
constexpr int Count = 1024;

inline DEVICE void testify(int thread, int *witness) {
  if (EDIT != 0 && thread == 0)
    atomicAdd(witness, 1);
}

/// The edit leaves out the last `inner % 4` terms. No size shows in the grid or in what is written.
KERNEL product(INDEX const float *x, float *y, int inner, int *witness) {
  const int i = THREAD;
  for (int k = 0; k < (EDIT != 0 ? inner / 4 * 4 : inner); ++k)
    y[i] += x[(k * Count) + i];
  testify(i, witness);
}

/// EDIT 1 is right. EDIT 2 takes `dt` to be 1. EDIT 3 is wrong only where `dt` is 0.375.
KERNEL advance(INDEX const float *x, float *y, float dt, int step, int *witness) {
  const int i = THREAD;
  const float used = EDIT == 2 || (EDIT == 3 && dt == 0.375F) ? 1 : dt;
  y[i] = (used * x[i]) + static_cast<float>(step % 3);
  testify(i, witness);
}

/// The edit is wrong in place, and for a `y` that is not aligned to 16 bytes.
KERNEL scaleByTwo(INDEX const float *x, float *y, int *witness) {
  const int i = THREAD;
  const bool isUsual = x != y && reinterpret_cast<unsigned long long>(y) % 16 == 0;
  y[i] = EDIT == 0 || isUsual ? 2 * x[i] : -1;
  testify(i, witness);
}

/// The edit takes the two parts to be interleaved.
KERNEL addParts(INDEX const float *real, const float *imaginary, float *y, int *witness) {
  const long long at = 2LL * THREAD;
  y[THREAD] = real[at] + (EDIT != 0 ? real[at + 1] : imaginary[at]);
  testify(THREAD, witness);
}

/// The edit takes the range to have Count elements.
KERNEL addRange(INDEX const float *first, const float *last, float *y, int *witness) {
  if (const int i = THREAD; EDIT != 0 || i < last - first)
    y[i] += first[i];
  testify(THREAD, witness);
}

/// Nothing says what its words are. The second is the size, and the others are padding.
struct Packed {
  int words[24]; // NOLINT(modernize-avoid-c-arrays): device code cannot index a std::array.
};

KERNEL unpack(INDEX Packed packed, const float *x, float *y, int *witness) {
  if (const int i = THREAD; EDIT != 0 || i < packed.words[1])
    y[i] += x[i];
  testify(THREAD, witness);
}

/// Word 2 is a stride that counts only where word 1 is zero, as in PyTorch's reductions. Word 6 is
/// an offset that counts only where word 5 is zero. The edit knows of neither.
KERNEL gather(INDEX Packed layout, const float *x, float *y, int *witness) {
  const int i = THREAD;
  const auto stride = static_cast<unsigned>(layout.words[1] != 0 ? 1 : layout.words[2]);
  const auto offset = static_cast<unsigned>(layout.words[5] != 0 ? 0 : layout.words[6]);
  const unsigned at = EDIT != 0 ? i : ((i * stride) + offset) % Count;
  y[i] += x[at] * static_cast<float>(i % 3);
  testify(i, witness);
}

/// EDIT 1 leaves out both shifts, each of which counts only with its flag. EDIT 2 is right.
KERNEL rotate(INDEX const float *x, float *y, int step, int seed, bool goesLeft, int left,
              int staysPut, int right, int *witness) {
  const int i = THREAD;
  const auto shift = static_cast<unsigned>((goesLeft ? left : 0) - (staysPut != 0 ? 0 : right));
  y[i] +=
      x[EDIT == 1 ? i : (i + shift) % Count] * static_cast<float>((i % 3) + ((step ^ seed) & 1));
  testify(i, witness);
}

/// EDIT 1 leaves out the factor, which counts only in another mode. EDIT 2 is right.
KERNEL damp(INDEX const float *x, float *y, int mode, float factor, int *witness) {
  y[THREAD] += EDIT != 1 && mode != 0 ? factor * x[THREAD] : x[THREAD];
  testify(THREAD, witness);
}

/// EDIT 1 drops the last `n % 4` elements, but only in another mode. EDIT 2 is right.
KERNEL blend(INDEX const float *x, float *y, int n, int mode, int *witness) {
  if (const int i = THREAD; i < (EDIT == 1 && mode != 0 ? n / 4 * 4 : n))
    y[i] += mode != 0 ? 2 * x[i] : x[i];
  testify(THREAD, witness);
}

/// Its first byte counts, and the others are padding.
struct Weight {
  unsigned char bytes[96]; // NOLINT(modernize-avoid-c-arrays)
};

KERNEL weigh(INDEX Weight weight, const float *x, float *y, [[maybe_unused]] int *witness) {
  y[THREAD] += static_cast<float>(weight.bytes[0]) * x[THREAD];
}

/// As Kokkos passes a large functor.
struct Functor {
  const float *x;
  float *y;
  float factor;
  int size;
  int step;
  int isDense;
  int offset;
};
CONSTANT Functor functor;
DEVICE int terms;

/// The edit takes the size to be Count and the two arrays to be apart, and EDIT 1 drops the offset.
KERNEL applyFunctor(INDEX int *witness) {
  const int i = THREAD;
  const unsigned offset = EDIT == 1 || functor.isDense != 0 ? 0 : functor.offset;
  const float first = EDIT == 0 || functor.x != functor.y ? functor.x[(i + offset) % Count] : -1;
  if (EDIT != 0 || i < functor.size)
    functor.y[i] = (functor.factor * first) + static_cast<float>(functor.step % 3);
  testify(i, witness);
}

/// The edit takes `terms` to be 4.
KERNEL addTerms(INDEX const float *x, float *y, int *witness) {
  const int i = THREAD;
  for (int k = 0; k < (EDIT != 0 ? 4 : terms); ++k)
    y[i] += x[(k * Count) + i];
  testify(i, witness);
}
// NOLINTEND(misc-definitions-in-headers, misc-use-internal-linkage)
