// Launches each kernel of rule_kernels.cuh twice, so that the second launch finds its answer in
// place. For the host vendor it is built as C++, into a library.
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "rule_kernels.cuh"

namespace {

template <class T, class Value> T *filled(int count, Value value) {
  std::vector<T> values(count);
  for (int at = 0; at < count; ++at)
    values[at] = value(at);
  T *array = nullptr;
#ifdef __CUDACC__
  cudaMalloc(&array, count * sizeof(T));
  cudaMemcpy(array, values.data(), count * sizeof(T), cudaMemcpyHostToDevice);
#else
  array = mneme::host::allocate<T>(count);
  std::memcpy(array, values.data(), count * sizeof(T));
#endif
  return array;
}

template <class T> T *zeros(int count = Count) {
  return filled<T>(count, [](int) { return T{}; });
}

template <class Kernel, class... Arguments> void launch(Kernel kernel, Arguments... arguments) {
#ifdef __CUDACC__
  kernel<<<Count / 256, 256>>>(arguments...);
#else
  mneme::host::launch(kernel, {Count / 256}, {256}, arguments...);
#endif
}

template <class Kernel, class... Arguments> void twice(Kernel kernel, Arguments... arguments) {
  launch(kernel, arguments...);
  launch(kernel, arguments...);
}

} // namespace

int main() {
  std::mt19937 bits(1); // NOLINT(bugprone-random-generator-seed, cert-msc32-c, cert-msc51-cpp)
  std::normal_distribution<float> normal;
  const auto *u = filled<double>(Count, [](int at) { return std::sin(at * 0.1); });
  const auto *in = filled<float>(Count, [&](int at) { return at == 0 ? 0 : normal(bits); });
  const auto *x = filled<BFloat16>(Count, [&](int) {
    const float value = normal(bits);
    unsigned word = 0;
    std::memcpy(&word, &value, sizeof word);
    return BFloat16{static_cast<unsigned short>(word >> 16)};
  });
  const Grid grid{Count, 0.5, u, zeros<double>()};
#ifdef __CUDACC__
  cudaMemcpyToSymbol(settings, &grid, sizeof grid);
#else
  settings = grid;
#endif

  twice(laplace, Grid{Count, 0.3, u, zeros<double>()});
  twice(untyped, in, zeros<float>(Count + 64), zeros<int>());
  twice(particles, in, zeros<Particle>());
  twice(layerNorm, x, zeros<BFloat16>(), 1e-5F);
  twice(untypedHalves, in, zeros<BFloat16>());
  twice(staged, in, zeros<float>(), zeros<float>());
  twice(stagedInGlobal, in, zeros<float>());
  twice(twoResults, in, zeros<float>(), zeros<float>());
  launch(compact, zeros<int>(), zeros<int>(1));
  twice(tiny, u, zeros<double>(), zeros<double>());
  twice(throughGlobals, 3.0F);
  twice(scatterAdd, in, zeros<float>(8192 * Width));
  twice(forEach<Scale>, Scale{2.5, in, zeros<float>()});
  twice(plain, 0.03, in, zeros<float>(), unsigned{Count});
#ifdef __CUDACC__
  return cudaDeviceSynchronize();
#endif
}
