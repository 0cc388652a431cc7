// Launches each kernel of advised_kernels.cuh once.
#include <cstring>
#include <random>

#include "advised_kernels.cuh"

#include "launching.hpp"

int main() {
  std::mt19937 bits(1); // NOLINT(bugprone-random-generator-seed, cert-msc32-c, cert-msc51-cpp)
  std::normal_distribution<float> draw;
  const auto *normal = filled<float>(Count, [&](int) { return draw(bits); });
  const auto *large =
      filled<float>(Count + 8, [&](int at) { return at == 7 ? 3.9F : 1e6F * (9 + draw(bits)); });
  launch(lopsided, large, zeros<float>());
  launch(mixed, large, normal, zeros<float>());
  launch(cancelling, large, normal, zeros<float>());
  launch(twoTypes, normal, zeros<float>(), zeros<BFloat16>());
  launch(attend_f16, normal, static_cast<void *>(zeros<BFloat16>()));
  return finish();
}
