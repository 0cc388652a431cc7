// Launches one kernel in many ways, for a launcher to take its place.
#include "vendor_macros.cuh"

#include <cstdio>
#include <string>
#include <utility>

constexpr int Count = 4096;
constexpr int Steps = 10;

#include "launching.hpp"

DEVICE int gain = 2;

KERNEL blend(INDEX const int *x, int *y, int n, [[maybe_unused]] int *witness) {
  if (THREAD < n)
    y[THREAD] = (x[THREAD] + (2 * x[(THREAD + 1) % n])) % 1009;
}

KERNEL amplify(INDEX const int *x, int *y, int n, [[maybe_unused]] int *witness) {
  if (THREAD < n)
    y[THREAD] = gain * x[THREAD];
}

template <class Element, int Factor> KERNEL times(INDEX Element *y, int n, int factor) {
  if (THREAD < n)
    y[THREAD] *= factor == Factor ? Factor : 0;
}

#ifdef __CUDACC__
/// It takes long, so that work which does not wait for it reads the old values.
__global__ void advance(int *x, const int *y) {
  __nanosleep(1000000);
  x[THREAD] = y[THREAD] + 1;
}

void inStream(const std::string &which, int *x, int *y, int *witness) {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  const auto step = [&] {
    blend<<<Count / 256, 256, 0, stream>>>(x, y, Count, witness);
    advance<<<Count / 256, 256, 0, stream>>>(x, y);
  };
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  if (which != "stream") {
    cudaStream_t side = nullptr;
    cudaEvent_t event = nullptr;
    cudaStreamCreate(&side);
    cudaEventCreate(&event);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    cudaEventRecord(event, stream);
    step();
    if (which == "branches") {
      cudaStreamWaitEvent(side, event);
      cudaMemsetAsync(witness + 1, 0, sizeof(int), side);
      cudaEventRecord(event, side);
      cudaStreamWaitEvent(stream, event);
    }
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&executable, graph);
  }
  for (int i = 0; i < Steps; ++i)
    if (executable != nullptr)
      cudaGraphLaunch(executable, stream);
    else
      step();
}
#endif

int main(int argc, char **argv) {
  const std::string which = argc > 1 ? argv[1] : "";
  // With some room after them, no array ends where another starts.
  int *x = filled<int>(Count + 1, [](int at) { return at * at % 1009; });
  int *y = zeros<int>(Count + 1);
  int *witness = zeros<int>(2);
  finish();
  for (int i = 0; i < Steps; ++i) {
    if (which == "loop")
      launch(blend, x, y, Count, witness);
    if (which == "growing") {
      const int n = i < Steps / 2 ? 64 : Count;
      launchOver(n, blend, x, y, n, witness);
    }
    if (which == "swapping") {
      launch(blend, x, y, Count, witness);
      std::swap(x, y);
    }
    if (which == "global") {
      setGlobal(gain, i + 3);
      launch(amplify, x, y, Count, witness);
    }
  }
  if (which == "instances") {
    launch(times<int, 2>, x, Count, 2);
    launch(times<int, 3>, x, Count, 3);
  }
#ifdef __CUDACC__
  if (which == "stream" || which == "graph" || which == "branches")
    inStream(which, x, y, witness);
#endif
  const int status = finish();
  std::vector<int> result(Count);
  copyBytes(result.data(), y, Count * sizeof(int));
  long sum = 0;
  for (int at = 0; at < Count; ++at)
    sum += long{at} * result[at];
  copyBytes(result.data(), witness, sizeof(int));
  std::printf("sum %ld\nwitnessed %d\n", sum, result[0]);
  return status;
}
