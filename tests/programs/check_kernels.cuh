// Kernels for both vendors, with edits that match a record byte for byte. EDIT 1 is right, and the
// others are wrong unless a comment says otherwise. A variant includes this file with -DEDIT.
#pragma once

#include "vendor_macros.cuh"

#ifndef LAST_WEIGHT
#define LAST_WEIGHT 4
#endif
#ifndef MEMO
#define MEMO memo
#endif
#ifndef MEMO_STORAGE
#define MEMO_STORAGE DEVICE
#endif

// NOLINTBEGIN(misc-definitions-in-headers, misc-use-internal-linkage): one file includes them.
constexpr int Edit = EDIT;
constexpr int Count = 8192;
/// The kernels that check their bounds work on this many elements.
constexpr int Fewer = 8000;
constexpr int Cells = 1024;

// Initialisers.

/// The program never writes it.
CONSTANT float weights[4] = {1, 2, 3, LAST_WEIGHT};
DEVICE const float Offsets[4] = {5, 6, 7, 4 + LAST_WEIGHT};
/// The program sets it, so its initialiser means nothing.
DEVICE float gain = LAST_WEIGHT;
/// Only the kernel writes it.
DEVICE int tickets = LAST_WEIGHT;

KERNEL weigh(INDEX const float *in, float *out) {
  const int i = THREAD;
  out[i] = in[i] * (Edit == 1 ? static_cast<float>((i % 4) + 1) : weights[i % 4]);
}

KERNEL offset(INDEX float *out) { out[THREAD] = Offsets[THREAD % 4]; }

KERNEL amplify(INDEX const float *in, float *out) { out[THREAD] = gain * in[THREAD]; }

KERNEL takeTicket(INDEX int *out) {
  if (THREAD == 0)
    *out = tickets++;
}

// Outputs that are in place, and writes that change nothing.

/// Updates 8 MiB in place, but for 64 KiB in the middle that it only writes.
KERNEL island(INDEX int *x) {
  for (int i = THREAD; i < 256 * Count; i += Count) {
    if (i / 16384 != 66)
      x[i] += 1;
    else if (Edit < 2)
      x[i] = i;
  }
}

/// Its indices and its output share one array, and meet within a page.
KERNEL scatter(INDEX int *arena, int *calls) {
  const int i = THREAD;
  if (i == 0)
    ++*calls;
  if (i < (Edit == 2 ? Fewer - 9 : Fewer))
    arena[Fewer + arena[i]] = i + 7;
}

/// Whether it writes depends on the very array that it writes, in which scrambling turns it off.
KERNEL markMatches(INDEX int *pairs, int *calls) {
  const int i = THREAD;
  if (i == 0)
    ++*calls;
  if (pairs[2 * i] == i)
    pairs[(2 * i) + 1] = 7;
}

/// Zeros follow its output.
KERNEL rectify(INDEX const float *in, float *out) {
  const int i = THREAD;
  if (Edit == 2 || i < Fewer)
    out[i] = i < Fewer && in[i] > 0 ? in[i] : 0;
}

KERNEL doubleInPlace(INDEX float *x) {
  if (const int i = THREAD; Edit == 2 || i < Fewer)
    x[i] *= 2;
}

DEVICE float ramp[Fewer];

KERNEL fillGlobal(INDEX float start) {
  if (const int i = THREAD; i < Fewer + (Edit == 2 ? 2 : 0))
    static_cast<volatile float *>(ramp)[i] = start + static_cast<float>(i);
}

/// Edit 2 is right only because the program clears the output.
KERNEL markSevenths(INDEX int *out) {
  if (const int i = THREAD; Edit < 2 || i % 7 == 0)
    out[i] = static_cast<int>(i % 7 == 0);
}

// Inputs that hide a mistake.

/// Only the second of the counters is used.
KERNEL countLaunch(INDEX int *counters) {
  if (THREAD == 0)
    counters[1] = (Edit == 2 ? 0 : counters[1]) + 1;
}

template <class T> KERNEL accumulate(INDEX T *sums) {
  const int i = THREAD;
  sums[i] = (Edit == 2 ? 0 : sums[i]) + static_cast<T>(i);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): any name must do.
MEMO_STORAGE float MEMO[Count];

/// It depends so little on its input that another input moves it by no more than rounding might.
KERNEL settle(INDEX const float *in, float *out) {
  const int i = THREAD;
  float x = Edit == 2 ? MEMO[i] : 0;
  if (x == 0) {
    x = in[i];
    for (int round = 0; round < 200; ++round)
      x = (x * 0.99F) + 2.5F;
  }
  if (Edit == 2)
    MEMO[i] = x;
  out[i] = x;
}

#if EDIT != 0
struct Cache {
  int length;
  int squares[Count];
};
MEMO_STORAGE Cache cache;
DEVICE int calls;
#endif

/// All its inputs are integers. Edit 1 has scratch memory and counts its launches. Edit 2 reuses
/// its answers, and edit 3 does so only from its sixth launch on.
KERNEL squareKeys(INDEX const int *keys, int *out) {
  const int i = THREAD;
#if EDIT == 0
  out[i] = keys[i] * keys[i];
#else
  volatile int *square = &cache.squares[i];
  if (Edit == 1 || cache.length != Count || *square == 0 || (Edit == 3 && calls < 6))
    *square = keys[i] * keys[i];
  out[i] = *square;
  if (i == Count - 1) {
    cache.length = Count;
    ++calls;
  }
#endif
}

/// The record has converged.
KERNEL approach(INDEX const float *goal, float *x) {
  if (const int i = THREAD; Edit < 2)
    x[i] = Edit == 1 ? 0.5F * (goal[i] + x[i]) : (x[i] + goal[i]) / 2;
}

/// The program changes its input by one unit in the last place. The edit skips the last element.
KERNEL follow(INDEX const float *in, float *out) {
  if (const int i = THREAD; i < (Edit == 2 ? Count - 1 : Count))
    out[i] = in[i];
}

/// Every scale is 1, and every bias is 0.
KERNEL affine(INDEX const float *in, const float *scale, const float *bias, float *out) {
  const int i = THREAD;
  out[i] = (in[i] * scale[Edit == 2 ? 0 : i]) + (Edit == 3 ? 0 : bias[i]);
}

/// The program changes dt, and never n.
KERNEL advance(INDEX float *u, int n, float dt) {
  if (const int i = THREAD; i < n)
    u[i] += Edit == 2 ? 0.5F : dt;
}

/// Its second result is about 1e-24.
KERNEL twoScales(INDEX const float *in, float *large, float *small) {
  const int i = THREAD;
  large[i] = in[i] + 2;
  small[i] = in[i] * (Edit == 2 ? -1e-21F : 1e-24F);
}

// Right edits that read other bytes, or in another order.

/// The keys lie in the first half of the table, so the scan never reads the second.
KERNEL findCell(INDEX const float *edges, const float *keys, int *cells) {
  const int i = THREAD;
  int cell = 0;
  if (Edit == 1) {
    for (int step = Cells / 2; step > 0; step /= 2)
      cell += edges[cell + step] <= keys[i] ? step : 0;
  } else {
    while (cell + 1 < Cells && edges[cell + 1] <= keys[i])
      ++cell;
  }
  cells[i] = cell;
}

/// Edit 2 is right only because every key is in the table.
KERNEL findKey(INDEX const float *table, const float *keys, int *places) {
  const int i = THREAD;
  int place = 0;
  if (Edit == 2) {
    for (int step = Cells / 2; step > 0; step /= 2)
      place += table[place + step] <= keys[i] ? step : 0;
  } else {
    while (place < Cells && table[place] != keys[i])
      ++place;
  }
  places[i] = place;
}

/// The inputs are small whole numbers, so the sum is exact in any order.
KERNEL sumWindow(INDEX const float *in, float *out) {
  const int i = THREAD;
  float sum = 0;
  for (int at = 0; at < 64; ++at)
    sum += in[(i + (Edit == 1 ? 63 - at : at)) % Count];
  out[i] = sum;
}

struct alignas(16) Body {
  float position;
  float velocity;
  int kind;
  float mass;
};

/// The edit goes backwards, and loads and stores whole structures.
KERNEL drift(INDEX Body *bodies) {
  if (Edit == 1) {
    Body body = bodies[Count - 1 - THREAD];
    body.position += body.velocity;
    auto *words = reinterpret_cast<volatile unsigned long long *>(&bodies[Count - 1 - THREAD]);
    words[1] = words[1] + 0;
    bodies[Count - 1 - THREAD] = body;
  } else {
    bodies[THREAD].position += bodies[THREAD].velocity;
  }
}

/// The edit reads only the array that it needs.
KERNEL choose(INDEX const volatile float *one, const volatile float *other, float *out) {
  const int i = THREAD;
  if (Edit == 1) {
    out[i] = i % 2 == 0 ? one[i] : other[i];
  } else {
    const float both[2] = {one[i], other[i]};
    out[i] = both[i % 2];
  }
}

/// It starts from the cell of the last launch. The edit does not, which is right but far slower.
KERNEL trackCell(INDEX const float *edges, const float *keys, unsigned *cells) {
  const int i = THREAD;
  unsigned cell = cells[i];
  if (Edit == 0 && cell < Cells - 1 && edges[cell] <= keys[i] && keys[i] < edges[cell + 1])
    return;
  const unsigned stride = Edit == 1 ? 4 : 1;
  for (cell = 0; cell + stride < Cells && edges[cell + stride] <= keys[i];)
    cell += stride;
  while (cell + 1 < Cells && edges[cell + 1] <= keys[i])
    ++cell;
  cells[i] = cell;
}

/// The program launches it on all elements, and then on fewer.
KERNEL negate(INDEX const float *in, float *out, int n) {
  if (const int i = THREAD; Edit == 2 || i < n)
    out[i] = -in[i];
}

#ifdef __CUDACC__
/// Edit 1 stages the table in shared memory. Edit 2 loads half of it, and edit 3 lacks a barrier.
__global__ void lookUp(const float *table, const int *keys, float *out) {
  __shared__ float staged[256];
  if (threadIdx.x < (Edit == 2 ? 128 : 256))
    staged[threadIdx.x] = table[threadIdx.x];
  if (Edit != 3)
    __syncthreads();
  out[THREAD] = staged[keys[THREAD] % 256];
}

/// Edit 2 multiplies a word that it never loaded by zero, which is right unless that holds NaN.
__global__ void maskLast(const float *in, float *out) {
  __shared__ volatile float staged[4096];
  if (threadIdx.x < (Edit == 2 ? 255 : 256))
    staged[threadIdx.x + 3840] = in[THREAD];
  out[THREAD] = 1 + (staged[threadIdx.x + 3840] * (threadIdx.x < 255 ? 1.0F : 0.0F));
}

/// Edit 1 tiles its input through dynamic shared memory.
__global__ void blur(const float *in, float *out) {
  extern __shared__ float tile[];
  const int i = THREAD;
  const unsigned next = (threadIdx.x + 1) % 256;
  if (Edit == 1) {
    tile[threadIdx.x] = in[i];
    __syncthreads();
    out[i] = tile[threadIdx.x] + tile[next];
  } else {
    out[i] = in[i] + in[(blockIdx.x * 256) + next];
  }
}

/// Threads run along y and blocks along x, as in Kokkos.
__global__ void alongY(double *u, int n) {
  if (const unsigned i = (blockIdx.x * blockDim.y) + threadIdx.y; i < n)
    u[i] = (2 * u[i]) + 1;
}

/// Edit 1 has a warp for each element, all of whose lanes store it.
__global__ void square(const float *in, float *out) {
  const int i = Edit == 1 ? THREAD / 32 : THREAD;
  out[i] = in[i] * in[i];
}

/// The program prefers shared memory for it, and gives its stream an L2 window.
__global__ void configured(const float *in, float *out) { out[THREAD] = in[THREAD] + 1; }
#endif
// NOLINTEND(misc-definitions-in-headers, misc-use-internal-linkage)
