// Kernels for both vendors, with their edits. EDIT 1 is right but not identical, and the others are
// wrong. A variant includes this file with -DEDIT.
#pragma once

#include "vendor_macros.cuh"

// NOLINTBEGIN(misc-definitions-in-headers, misc-use-internal-linkage): one file includes them.
constexpr int Edit = EDIT;
constexpr int Count = 32768;
constexpr int Width = 128;

struct Grid {
  int n;
  double h;
  const double *u;
  double *out;
};

/// A second difference, whose result is near zero in places.
KERNEL laplace(INDEX Grid grid) {
  const int i = THREAD;
  if (i < 1 || i >= grid.n - 1)
    return;
  const double *u = grid.u + i;
  if constexpr (Edit == 0)
    grid.out[i] = ((u[-1] - u[0]) * grid.h) + ((u[1] - u[0]) * grid.h);
  else
    grid.out[i] = (u[-1] + u[1] - (2 * u[0])) * grid.h;
  if constexpr (Edit == 2)
    grid.out[i] *= 1.001;
  if constexpr (Edit == 3)
    grid.out[i] = static_cast<float>(grid.out[i]);
  if (Edit == 4 && i == 9)
    const_cast<double *>(u)[-9] += 1e-18;
}

/// Nothing declares that `out` holds floats, or that integers follow them.
KERNEL untyped(INDEX const float *in, void *out, void *counts) {
  const int i = THREAD;
  const float third = Edit == 0 ? in[i] / 3 : in[i] * (1.0F / 3);
  static_cast<float *>(out)[i] = Edit == 2 && i % 2 == 0 ? third * 1.1F : third;
  static_cast<int *>(counts)[i] = 1000 + i + static_cast<int>(Edit == 3 && i == 7);
  if (i < 64)
    static_cast<int *>(out)[Count + i] = 1000 + i + static_cast<int>(Edit == 4 && i == 7);
}

struct Particle {
  float x, y, z, kind;
};

/// As molecular dynamics codes do, it keeps the bits of an integer in the fourth float.
KERNEL particles(INDEX const float *in, Particle *out) {
  const int i = THREAD;
  const float third = Edit == 0 ? in[i] / 3 : in[i] * (1.0F / 3);
  const int kind = 1 + (i % 5) + static_cast<int>(Edit == 2 && i == 7);
  out[i] = {third, third, third, 0};
  memcpy(&out[i].kind, &kind, sizeof kind);
}

struct BFloat16 {
  unsigned short bits;
};

DEVICE inline float widened(BFloat16 value) {
  const unsigned bits = static_cast<unsigned>(value.bits) << 16;
  float wide = 0;
  memcpy(&wide, &bits, sizeof wide);
  return wide;
}

DEVICE inline BFloat16 narrowed(float value) {
  unsigned bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return {static_cast<unsigned short>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16)};
}

KERNEL layerNorm(INDEX const BFloat16 *x, BFloat16 *y, float epsilon) {
  const int i = THREAD;
  const BFloat16 *row = x + (i - (i % Width));
  float sum = 0;
  float squares = 0;
  for (int at = 0; at < Width; ++at) {
    const float value = widened(row[Edit == 0 ? at : Width - 1 - at]);
    sum += value / 3;
    squares += value * value / 3;
  }
  const float mean = sum * 3 / Width;
  const float scale = 1 / sqrtf((squares * 3 / Width) - (mean * mean) + epsilon);
  y[i] = narrowed(((widened(x[i]) - mean) * scale) + (Edit == 2 ? 0.02F : 0));
}

KERNEL untypedHalves(INDEX const float *in, void *out) {
  const int i = THREAD;
  const float factor = Edit == 2 && i % 2 == 0 ? 1.5F : 1;
  static_cast<BFloat16 *>(out)[i] = narrowed(in[i] * factor * (Edit == 0 ? 1 : 1.001F));
}

KERNEL staged(INDEX const float *in, float *scratch, float *out) {
  const int i = THREAD;
  if constexpr (Edit == 0)
    scratch[i] = in[i] + in[i];
  const float doubled = Edit == 0 ? static_cast<volatile float *>(scratch)[i] : in[i] + in[i];
  out[i] = doubled + (Edit == 2 ? 2 : 1);
}

DEVICE float stage[Count];

KERNEL stagedInGlobal(INDEX const float *in, float *out) {
  const int i = THREAD;
  if constexpr (Edit == 0)
    stage[i] = in[i] + in[i];
  out[i] = (Edit == 0 ? static_cast<volatile float *>(stage)[i] : in[i] + in[i]) + 1;
}

/// Both arrays are results, and neither is read.
KERNEL twoResults(INDEX const float *in, float *first, float *second) {
  const int i = THREAD;
  if constexpr (Edit != 2)
    first[i] = in[i] + 1;
  second[i] = in[i] + 2;
}

KERNEL compact(INDEX int *kept, int *count) {
  const int i = Edit == 1 ? Count - 1 - THREAD : THREAD;
  if (i % 3 == 0)
    kept[atomicAdd(count, 1)] = Edit == 2 ? 0 : i + static_cast<int>(Edit == 3 && i == 3);
}

/// Cross sections of about 1e-24, beside results that need an absolute tolerance far above them.
KERNEL tiny(INDEX const double *u, double *areas, double *steps) {
  const int i = THREAD;
  areas[i] = (Edit == 2 ? -1000 : 1) * (2 + u[i]) * 1e-24;
  steps[i] = Edit == 1 ? (u[i] + 1) - 1 : u[i];
}

DEVICE float thirds[Count];
CONSTANT Grid settings;

KERNEL throughGlobals(INDEX float divisor) {
  const int i = THREAD;
  const auto value = static_cast<float>(settings.u[i]);
  thirds[i] = Edit == 0 ? value / divisor : value * (1 / divisor);
  settings.out[i] = Edit == 2 ? 0 : settings.h * i;
}

/// Few of the rows collide, as in an embedding's gradient.
KERNEL scatterAdd(INDEX const float *in, float *table) {
  const int i = THREAD;
  const int row = (i / Width) % 8 == 0 ? (i / Width) % 5 * 997 : (i / Width * 31) + 1;
  atomicAdd(&table[(row * Width) + (i % Width)], Edit == 2 ? 0 : in[i]);
}

struct Scale {
  double factor;
  const float *x;
  float *y;
  DEVICE void operator()(int i) const { y[i] = static_cast<float>(factor) * x[i]; }
};

template <class Functor> KERNEL forEach(INDEX Functor functor) { functor(THREAD); }

extern "C" KERNEL plain(INDEX double dt, const float *__restrict__ in, float *out, unsigned n) {
  const int i = THREAD;
  if (i < static_cast<int>(n))
    out[i] = i == 5 || i == 6 ? nanf("") : in[i] + static_cast<float>(dt);
}
// NOLINTEND(misc-definitions-in-headers, misc-use-internal-linkage)
