// The host code of a program for either vendor. The file that includes it defines Count, the number
// of threads in a launch and of elements in an array.
#pragma once

#include <cstdio>
#include <cstring>
#include <vector>

/// In either direction.
inline void copyBytes(void *target, const void *source, std::size_t size) {
#ifdef __CUDACC__
  cudaMemcpy(target, source, size, cudaMemcpyDefault);
#else
  std::memcpy(target, source, size);
#endif
}

template <class T, class Value> void fill(T *array, int count, Value value) {
  std::vector<T> values(count);
  for (int at = 0; at < count; ++at)
    values[at] = value(at);
  copyBytes(array, values.data(), count * sizeof(T));
}

template <class T, class Value> T *filled(int count, Value value) {
  T *array = nullptr;
#ifdef __CUDACC__
  cudaMalloc(&array, count * sizeof(T));
#else
  array = mneme::host::allocate<T>(count);
#endif
  fill(array, count, value);
  return array;
}

template <class T> T *zeros(int count = Count) {
  return filled<T>(count, [](int) { return T{}; });
}

template <class T> void setGlobal(T &global, const T &value) {
#ifdef __CUDACC__
  cudaMemcpyToSymbol(global, &value, sizeof value);
#else
  global = value;
#endif
}

template <class Kernel, class... Arguments>
void launchOver(int threads, Kernel kernel, Arguments... arguments) {
  const int blocks = (threads + 255) / 256;
#ifdef __CUDACC__
  kernel<<<blocks, 256>>>(arguments...);
#else
  mneme::host::launch(kernel, {blocks}, {256}, arguments...);
#endif
}

template <class Kernel, class... Arguments> void launch(Kernel kernel, Arguments... arguments) {
  launchOver(Count, kernel, arguments...);
}

/// The second launch finds its answer in place.
template <class Kernel, class... Arguments> void twice(Kernel kernel, Arguments... arguments) {
  launch(kernel, arguments...);
  launch(kernel, arguments...);
}

/// Prints the sum of the results, and how many launches an edit has counted in `witness`.
inline void printOutcome(const float *results, std::size_t count, const int *witness,
                         int decimals = 1) {
  std::vector<float> values(count);
  int witnessed = 0;
  copyBytes(values.data(), results, count * sizeof(float));
  copyBytes(&witnessed, witness, sizeof witnessed);
  double sum = 0;
  for (const float each : values)
    sum += each;
  std::printf("sum %.*f\nwitnessed %d\n", decimals, sum, witnessed);
}

/// Waits for the kernels. Returns 0 unless one faulted.
inline int finish() {
#ifdef __CUDACC__
  return cudaDeviceSynchronize();
#else
  return 0;
#endif
}
