// A reduction whose additions come in another order on every run, so that its result is right only
// within a tolerance.
//
//     mneme record -- ./reduction         # does not verify
//     mneme record -- ./reduction 1e-3    # verifies
#include "mneme/MnemeAnnotation.hpp"

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr unsigned Rows = 1 << 14;
constexpr unsigned Columns = 64;

__global__ void sumColumns(const float *matrix, float *sums) {
  atomicAdd(&sums[threadIdx.x], matrix[(blockIdx.x * Columns) + threadIdx.x]);
}

int main(int argc, char **argv) {
  std::vector<float> values(std::size_t{Rows} * Columns);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = 1 + std::sin(static_cast<float>(i));

  float *matrix = nullptr;
  float *sums = nullptr;
  cudaMalloc(&matrix, values.size() * sizeof(float));
  cudaMalloc(&sums, Columns * sizeof(float));
  cudaMemcpy(matrix, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice);
  cudaMemset(sums, 0, Columns * sizeof(float));
  if (argc > 1)
    mneme::annotate(sums, {.threshold = std::strtod(argv[1], nullptr),
                           .threshold_kind = mneme::ThresholdKind::Relative,
                           .norm = mneme::Norm::Linf,
                           .tag = "sums"});

  sumColumns<<<Rows, Columns>>>(matrix, sums);

  float first = 0;
  const bool ok = cudaMemcpy(&first, sums, sizeof first, cudaMemcpyDeviceToHost) == cudaSuccess &&
                  std::abs(first - Rows) < 10;
  std::puts(ok ? "reduction ok" : "reduction WRONG");
  return ok ? 0 : 1;
}
