// What the programs share. They know nothing of Mneme. Each case checks its own result, and the
// program prints "CASE ok".
#pragma once

#include "allocators.hpp"

#include <functional>
#include <map>
#include <string>
#include <vector>

template <class T> T *onDevice(const std::vector<T> &values) {
  T *copy = nullptr;
  CHECK(cudaMalloc(&copy, values.size() * sizeof(T)));
  CHECK(cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyDefault));
  CHECK(cudaStreamSynchronize(nullptr));
  return copy;
}

inline int *zeros(size_t n) { return onDevice(std::vector<int>(n)); }

template <class T> T valueAt(const T *x) {
  T value{};
  CHECK(cudaGetLastError());
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemcpy(&value, x, sizeof value, cudaMemcpyDefault));
  return value;
}

inline cudaStream_t newStream() {
  cudaStream_t stream = nullptr;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

inline cudaEvent_t recordedIn(cudaStream_t stream) {
  cudaEvent_t event = nullptr;
  CHECK(cudaEventCreate(&event));
  CHECK(cudaEventRecord(event, stream));
  return event;
}

/// Loading a kernel waits for those that run, so one that releases another must be loaded first.
template <class Kernel> void load(Kernel kernel) {
  cudaFuncAttributes attributes{};
  CHECK(cudaFuncGetAttributes(&attributes, kernel));
}

inline int runCase(int argc, char **argv,
                   const std::map<std::string, std::function<bool()>> &cases) {
  if (argc != 2 || cases.count(argv[1]) == 0)
    return 2;
  const bool ok = cases.at(argv[1])();
  std::printf("%s %s\n", argv[1], ok ? "ok" : "WRONG");
  return ok ? 0 : 1;
}
