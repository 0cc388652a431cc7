// Launches whose records share addresses, a library and a process. tests/many_records_suite.py says
// what must hold of them.
#include "cases.hpp"

#include <cstdlib>
#include <unistd.h>

namespace host = mneme::host;
using host::Index;

namespace {

constexpr int Answer = 42;

void produce(Index /*index*/, int *out, int *hidden) { *out = *hidden = Answer; }
/// Its record lacks what it reads, since no pointer leads there.
void readFar(Index /*index*/, int *out, std::ptrdiff_t distance) { *out = out[distance] + 1; }
void increment(Index /*index*/, int *out) { ++*out; }
void touchNothing(Index /*index*/) {}

void waitForever(Index /*index*/, int *out) {
  while (std::getenv("MNEME_RECORDER_CONFIG") == nullptr)
    ::pause();
  ++*out;
}

// State that no record holds. Each `leave` kernel sets it, and each `use` kernel reads it.
thread_local int threadLocal = 0;
int unrecorded __asm__("__unrecorded") = 0; // The recorder takes such a name for the compiler's.

void leaveThreadLocal(Index /*index*/, int *out) { *out = threadLocal = Answer; }
void useThreadLocal(Index /*index*/, int *out) { *out = threadLocal + 1; }
void leaveVariable(Index /*index*/, int *out) { *out = unrecorded = Answer; }
void useVariable(Index /*index*/, int *out) { *out = unrecorded + 1; }
void leaveEnvironment(Index /*index*/, int *out) { *out = ::setenv("LEFT_BEHIND", "1", 1) + 1; }
void useEnvironment(Index /*index*/, int *out) {
  *out = std::getenv("LEFT_BEHIND") != nullptr ? 2 : 3;
}

bool sequence() {
  int *out = filled(0);
  int *hidden = filled(0);
  host::launch(produce, {1}, {1}, out, hidden);
  host::launch(readFar, {1}, {1}, out, hidden - out);
  const bool sawAnswer = *out == Answer + 1;
  for (const auto kernel : {increment, waitForever, leaveThreadLocal, useThreadLocal, leaveVariable,
                            useVariable, leaveEnvironment, useEnvironment})
    host::launch(kernel, {1}, {1}, out);
  host::launch(touchNothing, {1}, {1});
  return sawAnswer;
}

void addToEach(Index index, int **table) { *table[index.global()] += 3; }

bool table(std::size_t count) {
  int **pointers = filled<int *>(nullptr, count);
  std::generate_n(pointers, count, [] { return filled(1, 1); });
  host::launch(addToEach, {count}, {1}, pointers);
  return *pointers[count - 1] == 4;
}

} // namespace

bool runSequenceCase(const Words &words) {
  const Cases cases{{"sequence", sequence},
                    {"table", [&] { return table(std::stoul(words.at(1))); }}};
  return cases.contains(words[0]) && cases.at(words[0])();
}
