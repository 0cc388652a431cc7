// Without an argument, it launches each kernel once on bland data. With `sizes` or `graph`, it
// launches `scale` at the recorded size, at 20 smaller ones and at two larger ones, and prints a
// sum.
#include "domain_kernels.cuh"

#include "launching.hpp"

#include <cstdio>
#include <string_view>

namespace {

constexpr int Columns = 64;
constexpr int Large = 65536;

float *bland(int count) {
  return filled<float>(count, [state = 1U](int) mutable {
    state = (state * 1664525U) + 1013904223U;
    return 0.5F + (static_cast<float>(state >> 8) * 0x1p-24F);
  });
}

int *shuffled() {
  return filled<int>(Count, [](int at) { return at * 1237 % Count; });
}

void launchEach() {
  launchOver(Large, scale, bland(Large), zeros<float>(Large), Large, 1.0F);
  launch(gather, bland(Count), zeros<float>(), Count, 1);
  launchOver(Rows, rowMaximum, bland(Rows * Columns), zeros<float>(Rows), Columns);
  launchOver(Rows, softmax, bland(Rows * Columns), zeros<float>(Rows * Columns), Columns);
  launch(rotate, bland(Count), zeros<float>(), Count);
  launch(normalise, bland(Count), zeros<float>());
  launchOver(Rows, sumRows, filled<int>(Rows + 1, [](int at) { return (3 * at) + (at % 2); }),
             bland(Count), zeros<float>(Rows));
  launch(embed, shuffled(), shuffled(), zeros<int>());
  launch(scatterAdd, shuffled(), shuffled(), shuffled());
  launchOver(Rows, dot, bland(Rows * Rows), bland(Rows), zeros<float>(Rows), Rows);
  launch(takeWork, bland(Count), zeros<float>(), zeros<int>(1));
  launch(applyMask, bland(Count), filled<int>(Count, [](int) { return 1; }), zeros<float>());
  launch(twoKinds, bland(Count), bland(Count), zeros<float>());
  launch(rarely, shuffled(), zeros<int>(), zeros<int>(1));
}

void launchScale(int size, const float *x, float *y, [[maybe_unused]] bool isInGraph) {
#ifdef __CUDACC__
  if (isInGraph) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal);
    scale<<<(size + 255) / 256, 256, 0, cudaStreamPerThread>>>(x, y, size, 3.0F);
    cudaStreamEndCapture(cudaStreamPerThread, &graph);
    cudaGraphInstantiate(&executable, graph);
    cudaGraphLaunch(executable, cudaStreamPerThread);
    cudaStreamSynchronize(cudaStreamPerThread);
    return;
  }
#endif
  launchOver(size, scale, x, y, size, 3.0F);
}

/// The two arrays of each launch lie side by side.
double sumAt(int size, bool isInGraph) {
  float *both = bland(2 * size);
  launchScale(size, both, both + size, isInGraph);
  std::vector<float> result(size);
  copyBytes(result.data(), both + size, size * sizeof(float));
  double sum = 0;
  for (const float each : result)
    sum += each;
  return sum;
}

} // namespace

int main(int count, char **words) {
  if (count == 1) {
    launchEach();
    return finish();
  }
  double sum = 0;
  for (const int size :
       {Large, 65535, 65280, 50000, 40001, 32768, 30002, 16381, 9999, 4096,  2050, 1000,
        513,   256,   255,   100,   33,    7,     3,     2,     1,    65537, 70000})
    sum += sumAt(size, std::string_view(words[1]) == "graph");
  std::printf("sum %.3f\n", sum);
  return finish();
}
