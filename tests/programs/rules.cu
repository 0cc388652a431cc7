// Launches each kernel of rule_kernels.cuh twice, so that the second launch finds its answer in
// place. For the host vendor it is built as C++, into a library.
#include <cmath>
#include <cstring>
#include <random>

#include "rule_kernels.cuh"

#include "launching.hpp"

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
  setGlobal(settings, grid);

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
  return finish();
}
