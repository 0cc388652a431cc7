// The program of the mutation test. tests/mutation.py includes it in a source that defines a
// kernel, its mutants, and stepsToRun().
//
//   PROGRAM record   runs the first step function in a time loop, on inputs that hide mistakes
//   PROGRAM N        prints the number and a digest of the results of each, from the Nth on
#include "vendor_macros.cuh"

#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <unistd.h>

/// The kernels are launched with this many threads, on up to as many elements.
constexpr int Count = 4096;

#include "launching.hpp"

struct Particle {
  float x;
  float v;
  float mass;
  int wall;
};

/// Each array has zeros on both sides, as it might in a pool.
struct Data {
  float *a, *b, *bias, *edges, *u, *sums, *out;
  int *order, *keys, *starts, *counts, *indices;
  Particle *particles;
  int n;
  float dt;
};

using Step = void (*)(const Data &);
std::vector<Step> stepsToRun();

namespace {

constexpr int Margin = 1024;
constexpr int Length = Count + (2 * Margin);

template <class Visit> void forEachArray(Data &data, const Visit &visit) {
  for (float **each : {&data.a, &data.b, &data.bias, &data.edges, &data.u, &data.sums, &data.out})
    visit(*each);
  for (int **each : {&data.order, &data.keys, &data.starts, &data.counts, &data.indices})
    visit(*each);
  visit(data.particles);
}

/// Legal inputs of one kind.
struct Kind {
  int size;
  float least;
  float most;
  /// Floats are multiples of this, so a large step gives ties and zeros.
  float step;
  int keys;
  /// How much the lengths of rows vary. From 4 on, some are empty.
  int unevenness;
};

/// The first is recorded. It is bland: positive, and of a round size.
constexpr std::array Kinds = {Kind{Count, 0.5F, 1.5F, 0x1p-14F, 700, 2},
                              Kind{Count, -2, 2, 0x1p-13F, 1000, 3},
                              Kind{4000, -2, 2, 0x1p-13F, 1000, 4},
                              Kind{Count - 1, -2, 2, 0.25F, 12, 4},
                              Kind{1001, -900, 900, 0x1p-4F, 1000000, 3},
                              Kind{Count, -9, -1, 0x1p-10F, 800, 4},
                              Kind{Count, -0x1p-14F, 0x1p-14F, 0x1p-28F, 2, 1},
                              Kind{1, -2, 2, 0x1p-13F, 1000, 3}};

float drawn(std::mt19937 &bits, const Kind &kind) {
  const auto steps = static_cast<unsigned>((kind.most - kind.least) / kind.step);
  return kind.least + (kind.step * static_cast<float>(bits() % (steps + 1)));
}

/// Seed 0 is how programs often start: with ones, with zeros, and with cleared sums.
void fillInputs(const Data &data, const Kind &kind, unsigned seed) {
  std::mt19937 bits(seed);
  const auto real = [&](int) { return drawn(bits, kind); };
  const auto unless = [&](float plain) {
    return [&, plain](int at) { return seed == 0 ? plain : real(at); };
  };
  const int shift = static_cast<int>(bits() % Count);
  fill(data.a, Count, real);
  fill(data.b, Count, [&](int at) { return seed == 0 ? 1 : real(at) + (kind.step / 2); });
  fill(data.bias, Count, unless(0));
  fill(data.sums, Count, unless(0));
  fill(data.edges, 64, [&](int at) {
    return seed == 0 ? 0.2F + (static_cast<float>(at) / 100) : static_cast<float>(at - 30) / 16;
  });
  fill(data.order, Count, [&](int at) { return ((at * 37) + shift) % Count; });
  fill(data.keys, Count, [&](int) { return static_cast<int>(bits() % kind.keys); });
  fill(data.starts, 1001,
       [&](int at) { return (3 * at) + static_cast<int>(bits() % kind.unevenness); });
  fill(data.counts, 64, [&](int) { return seed == 0 ? 0 : static_cast<int>(bits() % 9); });
}

/// With seed 0 the inputs stay, so from the second step on the outputs are in place.
void runLoop(Data &data, Step step, unsigned seed) {
  forEachArray(data, [](auto *array) {
    fill(array - Margin, Length, [](int) { return std::remove_pointer_t<decltype(array)>{}; });
  });
  const Kind &kind = Kinds.at(seed);
  std::mt19937 bits(seed + 100);
  const auto real = [&](int) { return drawn(bits, kind); };
  fill(data.u, Count, real);
  fill(data.particles, Count,
       [&](int at) { return Particle{real(at), real(at), 1 + std::abs(real(at)), 0}; });
  data.n = kind.size;
  for (unsigned time = 1; time <= 3; ++time) {
    fillInputs(data, kind, seed * time);
    data.dt = 0.125F * static_cast<float>(time + seed);
    step(data);
  }
}

std::size_t digestOf(Data &data) {
  std::string bytes;
  forEachArray(data, [&](auto *array) {
    const std::size_t size = Length * sizeof *array;
    bytes.resize(bytes.size() + size);
    copyBytes(&bytes[bytes.size() - size], array - Margin, size);
  });
  return std::hash<std::string>()(bytes);
}

} // namespace

int main(int argc, char **argv) {
  if (argc != 2)
    return 2;
  Data data{};
  forEachArray(data, [](auto *&array) {
    array = zeros<std::remove_reference_t<decltype(*array)>>(Length) + Margin;
  });
  const std::vector<Step> steps = stepsToRun();
  if (std::string(argv[1]) == "record") {
    runLoop(data, steps[0], 0);
    return finish();
  }
  for (std::size_t number = std::stoul(argv[1]); number < steps.size(); ++number) {
    ::alarm(5); // A mutant that hangs is wrong.
    std::size_t digest = 0;
    for (unsigned seed = 1; seed < Kinds.size(); ++seed) {
      runLoop(data, steps[number], seed);
      digest = (31 * digest) + digestOf(data);
    }
    if (finish() != 0)
      return 1;
    std::printf("%zu %zu\n", number, digest);
    (void)std::fflush(stdout);
  }
}
