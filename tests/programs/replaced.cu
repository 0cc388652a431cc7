// Runs the steps that its argument names, then prints a sum of the results and the number of
// launches that an edit has run.
#include "replaced_kernels.cuh"

#include "launching.hpp"

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>

namespace {

constexpr int Steps = 100;

float *const Input = filled<float>(Count, [](int at) { return static_cast<float>(at % 7); });
int *const Witness = zeros<int>(1);

/// From step 60 the factor is another, from step 80 the size, and from step 90 the grid.
void loop(float *y) {
  for (int step = 0; step < Steps; ++step) {
    const int size = step < 80 ? Count : step < 90 ? Count - 1 : Count / 2;
    launchOver(size, axpy, size, step < 60 ? 2.0F : 3.0F, Input, y, step, Witness);
  }
}

void globals(float *y) {
  for (int step = 0; step < Steps; ++step) {
    setGlobal(gain, static_cast<float>(1 + step));
    setGlobal(offset, static_cast<float>(2 + step));
    launch(weigh, Input, y, Witness);
  }
  int count = 0;
#ifdef __CUDACC__
  cudaMemcpyFromSymbol(&count, calls, sizeof count);
#else
  count = calls;
#endif
  std::printf("calls %d\n", count);
}

/// The functor's byte is never the same twice.
void structure(float *y) {
  for (int step = 0; step < Steps; ++step) {
    Doubling functor;
    std::memset(static_cast<void *>(&functor), step, 1);
    launch(apply, functor, Arrays{Input, y, step < 70 ? Count : Count - 1}, Witness);
  }
}

/// The step outgrows a signed char.
void longLoop(float *y) {
  for (int step = 0; step < 2 * Steps; ++step)
    launch(axpy, Count, 2.0F, Input, y, step, Witness);
}

/// The optional pointer is `first` for 70 steps, and then `later`.
void optional(float *y, const float *first, const float *later) {
  for (int step = 0; step < Steps; ++step)
    launch(mark, Input, y, step < 70 ? first : later, Witness);
}

void threads(float *y) {
  std::vector<std::thread> all;
  std::vector<int *> witnesses;
  for (float *own : {y, zeros<float>(), zeros<float>(), zeros<float>()})
    all.emplace_back([own, witness = witnesses.emplace_back(zeros<int>(1))] {
      for (int step = 0; step < Steps; ++step)
        launch(axpy, Count, 2.0F, Input, own, step, witness);
    });
  for (std::thread &each : all)
    each.join();
  fill(Witness, 1, [&](int) {
    int total = 0;
    for (const int *each : witnesses) {
      int count = 0;
      copyBytes(&count, each, sizeof count);
      total += count;
    }
    return total;
  });
}

} // namespace

int main(int count, char **words) {
  const std::string_view name = words[1];
  auto *y = zeros<float>();
  if (name == "null")
    optional(y, nullptr, Input);
  else if (name == "aliased")
    optional(y, Input, zeros<float>());
  else if (name == "present")
    optional(y, zeros<float>(), nullptr);
  else if (name == "indirect")
    twice(follow, filled<Arrays>(1, [&](int) { return Arrays{Input, y, Count}; }), Witness);
  else if (name == "table")
    launch(lookUp, y);
  else
    (name == "loop"      ? loop
     : name == "long"    ? longLoop
     : name == "globals" ? globals
     : name == "threads" ? threads
                         : structure)(y);
  printOutcome(y, Count, Witness);
  return count > 2 ? static_cast<int>(std::strtol(words[2], nullptr, 10)) : finish();
}
