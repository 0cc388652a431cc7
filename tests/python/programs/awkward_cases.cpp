// What real programs do, and makes a launch hard to record or to verify.
#include "cases.hpp"
#include "mneme/MnemeAnnotation.hpp"

#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <unistd.h>
#include <utility>

namespace host = mneme::host;
using host::Index;

namespace {

void count(Index index, int *x) { ++x[index.global()]; }

void addAtOffset(Index /*index*/, int *x, std::ptrdiff_t offset) { x[offset] = ++*x; }

bool offset() {
  constexpr std::size_t Large = 1 << 20;
  int *x = filled(0, Large) + (Large / 2);
  int *y = filled(0, Large) + (Large / 2);
  host::launch(addAtOffset, {1}, {1}, x, y - x);
  return *y == 1;
}

void fromOneBased(Index /*index*/, std::uintptr_t base) { ++reinterpret_cast<int *>(base)[16]; }

// The base lies in the padding before the variable.
bool oneBasedGlobal() {
  alignas(256) static std::array<int, 4> values;
  host::launch(fromOneBased, {1}, {1}, reinterpret_cast<std::uintptr_t>(values.data()) - 64);
  return values[0] == 1;
}

/// Writes into zeros, and clears what is not, in an array of mostly zeros.
void sparsely(Index /*index*/, int *x) {
  x[100000] = std::exchange(x[300000], 0);
  if (std::getenv("KERNEL_DOES") != nullptr)
    x[200000] = 1;
}

bool mostlyZeros() {
  int *x = filled(0, 1 << 24);
  x[300000] = 7;
  mneme::annotate(x + 3, 999 * sizeof(int), {.tag = "odd"});
  host::launch(sparsely, {1}, {1}, x);
  return x[100000] == 7;
}

// A child that goes on when its parent has ended, as one in the background does.
bool lingers() {
  int *x = filled(0);
  std::array<int, 2> started{};
  if (::pipe(started.data()) != 0)
    return false;
  if (char signal = 0; ::fork() != 0)
    return ::read(started[0], &signal, 1) == 1;
  host::launch(count, {1}, {1}, x);
  const bool wasReleased = ::write(started[1], "x", 1) == 1 && std::getchar() == EOF;
  host::launch(count, {2}, {1}, x);
  return wasReleased;
}

const std::array<int, 2> Primes{2, 3};
const int *chosenTable = nullptr;

void lookUp(Index /*index*/, int *x) { *x = chosenTable[*x]; }

bool constantTable() {
  chosenTable = Primes.data();
  filled(0, 1 << 20); // Memory that the record leaves out.
  int *x = filled(1);
  host::launch(lookUp, {1}, {1}, x);
  return *x == 3;
}

constexpr std::size_t Third = 1 << 20;

void jitterTheEnds(Index /*index*/, float *x) {
  std::minstd_rand random(std::random_device{}());
  for (float *third : {x, x + (2 * Third)})
    for (std::size_t i = 0; i < Third; ++i)
      third[i] += 1 + (1e-6F * static_cast<float>(random() % 8));
}

bool largeJitter() {
  float *x = filled(1.0F, 3 * Third);
  host::launch(jitterTheEnds, {1}, {1}, x);
  return x[0] >= 2;
}

void jitterBehindTwoPointers(Index /*index*/, float ***table) {
  for (std::size_t i = 0; i < N; ++i)
    (**table)[i] += std::sqrt(static_cast<float>(i + 2)) +
                    (1e-6F * static_cast<float>(std::random_device()() % 8));
}

bool distantJitter() {
  float *x = filled(1.0F);
  host::launch(jitterBehindTwoPointers, {1}, {1}, filled(filled(x, 1), 1));
  return x[0] >= 2;
}

} // namespace

bool runAwkwardCase(const Words &words) {
  const Cases cases{{"offset", offset},
                    {"one_based_global", oneBasedGlobal},
                    {"mostly_zeros", mostlyZeros},
                    {"lingers", lingers},
                    {"constant_table", constantTable},
                    {"large_jitter", largeJitter},
                    {"distant_jitter", distantJitter}};
  return cases.contains(words[0]) && cases.at(words[0])();
}
