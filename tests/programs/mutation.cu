// The program of the mutation test. tests/mutation.py includes it in a source that defines a
// kernel, its mutants, and stepsToRun().
//
//   PROGRAM record   runs the first step function in a time loop, on inputs that hide mistakes
//   PROGRAM N        prints the number and a digest of the results of each, from the Nth on
#include "vendor_macros.cuh"

#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <unistd.h>

/// The kernels are launched with this many threads, on slightly fewer elements.
constexpr int Count = 4096;
constexpr int Elements = 4000;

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

/// Seed 0 is how programs often start: with ones, with zeros, and with cleared sums.
void fillInputs(const Data &data, unsigned seed) {
  std::mt19937 bits(seed);
  const auto real = [&](int) { return static_cast<float>(bits() % 20001) / 5000 - 2; };
  const auto unless = [&](float plain) {
    return [&, plain](int at) { return seed == 0 ? plain : real(at); };
  };
  const int shift = static_cast<int>(bits() % Elements);
  fill(data.a, Elements, real);
  fill(data.b, Elements, unless(1));
  fill(data.bias, Elements, unless(0));
  fill(data.sums, Elements, unless(0));
  fill(data.edges, 64, [&](int at) { return (static_cast<float>(at) + real(at) / 5) / 14 - 2.2F; });
  fill(data.order, Elements, [&](int at) { return ((at * 37) + shift) % Elements; });
  fill(data.keys, Elements, [&](int) { return static_cast<int>(bits() % 1000); });
  fill(data.starts, 1001, [&](int at) { return (3 * at) + static_cast<int>(bits() % 3); });
  fill(data.counts, 64, [&](int) { return seed == 0 ? 0 : static_cast<int>(bits() % 9); });
}

/// With seed 0 the inputs stay, so from the second step on the outputs are in place.
void runLoop(Data &data, Step step, unsigned seed) {
  forEachArray(data, [](auto *array) {
    fill(array - Margin, Length, [](int) { return std::remove_pointer_t<decltype(array)>{}; });
  });
  std::mt19937 bits(seed + 100);
  const auto real = [&](int) { return static_cast<float>(bits() % 20001) / 10000; };
  fill(data.u, Elements, real);
  fill(data.particles, Elements,
       [&](int at) { return Particle{real(at), real(at) - 1, 1 + real(at), 0}; });
  for (unsigned time = 1; time <= 3; ++time) {
    fillInputs(data, seed * time);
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
  data.n = Elements;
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
    for (unsigned seed = 1; seed <= 4; ++seed) {
      runLoop(data, steps[number], seed);
      digest = (31 * digest) + digestOf(data);
    }
    if (finish() != 0)
      return 1;
    std::printf("%zu %zu\n", number, digest);
    (void)std::fflush(stdout);
  }
}
