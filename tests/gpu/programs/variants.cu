// The kernels of tests/variant_suite.py, and some for timing and for rewriting PTX.
#include "cases.hpp"

__constant__ float weight = 1;
__device__ int totals[4];

struct Cell {
  float in;
  float out;
};

__device__ int thread() { return static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x); }

__global__ void relax(const float *in, float *out, int n) {
  if (const int i = thread(); i < n)
    out[i] = (2 * in[i]) + 1;
}

__global__ void gather(Cell *cells, const int *order, int n) {
  if (const int i = thread(); i < n)
    cells[i].out = 2 * cells[order[i]].in;
}

__global__ void shift(const float *in, float *out, int *count, int n) {
  if (const int i = thread(); i < n)
    out[i] = in[i];
  if (thread() == 0)
    ++*count;
}

__global__ void clampAtZero(float *x) { x[thread()] = fmaxf(x[thread()], 0); }

__global__ void weigh(float *out, int *second, int **link) {
  *second += 5;
  **link += 7;
  totals[0] = totals[1] + totals[2];
  *out = weight * static_cast<float>(totals[0]);
  *link = &totals[3];
}

/// It wants many registers, and divides by an argument.
template <int Width> __global__ void mix(const int *in, int *out, int n, int divisor, int rounds) {
  int values[Width];
#pragma unroll
  for (int at = 0; at < Width; ++at)
    values[at] = in[(thread() + at) % n];
  for (int round = 0; round < rounds; ++round)
#pragma unroll
    for (int at = 0; at < Width; ++at)
      values[at] = (values[at] + values[(at + 7) % Width] + round) / divisor;
  int sum = 0;
#pragma unroll
  for (const int value : values)
    sum += value;
  if (thread() < n)
    out[thread()] = sum;
}

constexpr int Count = 40000;
constexpr int Threads = 256;
constexpr int Blocks = (Count + Threads - 1) / Threads;

bool variants() {
  std::vector<float> values(Count);
  std::vector<int> reversed(Count);
  std::vector<Cell> pairs(Count);
  for (int i = 0; i < Count; ++i) {
    values[i] = pairs[i].in = static_cast<float>(i);
    reversed[i] = Count - 1 - i;
  }
  float *in = onDevice(values);
  float *out = onDevice(std::vector<float>(Count));
  float *packed = onDevice(std::vector<float>(2 * Count, 3));
  float *weighed = onDevice(std::vector<float>(1));
  int *order = onDevice(reversed);
  int *mixed = zeros(Count);
  int *count = zeros(1);
  Cell *cells = onDevice(pairs);
  int *sums = nullptr;
  const float newWeight = 2.5F;
  CHECK(cudaGetSymbolAddress(reinterpret_cast<void **>(&sums), totals));
  CHECK(cudaMemcpyToSymbol(weight, &newWeight, sizeof newWeight));
  for (int step = 0; step < 2; ++step) {
    relax<<<Blocks, Threads>>>(in, out, Count);
    gather<<<Blocks, Threads>>>(cells, order, Count);
    shift<<<Blocks, Threads>>>(packed, packed + Count, count, Count);
    clampAtZero<<<1, Threads>>>(in);
    weigh<<<1, 1>>>(weighed, sums + 1, onDevice(std::vector<int *>{sums + 2}));
    mix<48><<<Blocks, Threads>>>(order, mixed, Count, 3, 40);
  }
  return valueAt(out + 2) == 5;
}

int main(int argc, char **argv) { return runCase(argc, argv, {{"variants", variants}}); }
