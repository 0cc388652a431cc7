// Cases about which launches are recorded. Each launch leaves a number of its own in the buffer
// tagged "mark".
#include "cases.hpp"
#include "mneme/MnemeAnnotation.hpp"
#include "mneme/MnemeRecordScope.hpp"

#include <cstdlib>
#include <stdexcept>
#include <thread>

namespace host = mneme::host;
using host::Index;
using mneme::record_scope;

// NOLINTBEGIN(misc-use-internal-linkage): their names are what the filters match.
void foo(Index /*index*/, int *data, int mark) { *data = mark; }
void bar(Index /*index*/, int *data, int mark) { *data = mark; }
template <class T> void generic(Index /*index*/, int *data, T mark) {
  *data = static_cast<int>(mark);
}
void overloaded(Index /*index*/, int *data, int mark) { *data = mark; }
void overloaded(Index /*index*/, int *data, float mark) { *data = static_cast<int>(mark); }

/// Each level doubles the demangled name, but adds little to the mangled one.
template <class Left, class Right> struct Twice {};
template <int Depth> struct Doubled {
  using Type = Twice<typename Doubled<Depth - 1>::Type, typename Doubled<Depth - 1>::Type>;
};
template <> struct Doubled<0> {
  using Type = int;
};
template <class T> void longName(Index /*index*/, int *data, int mark) { *data = mark; }
// NOLINTEND(misc-use-internal-linkage)

namespace {

void internal(Index /*index*/, int *data, int mark) { *data = mark; }

int *data = nullptr;

template <class T> void run(void (*kernel)(Index, int *, T), T mark, unsigned grid = 1) {
  host::launch(kernel, {grid}, {1}, data, mark);
}

void advanceSolution(int iter) {
  run(foo, iter);
  run(bar, 100 + iter);
}

/// `loop COUNT same|growing`: foo marks 0, 1... and bar 100, 101..., plus 1000 times the MPI rank.
void loop(const Words &words) {
  const char *rank = std::getenv("OMPI_COMM_WORLD_RANK");
  const int base = rank != nullptr ? 1000 * static_cast<int>(std::strtol(rank, nullptr, 10)) : 0;
  for (int iter = 0; iter < std::stoi(words.at(1)); ++iter) {
    const unsigned grid = words.at(2) == "growing" ? 1 + iter : 1;
    run(foo, base + iter, grid);
    run(bar, base + 100 + iter, grid);
  }
}

void everyKernelAtIterationFive() {
  for (int iter = 0; iter < 8; ++iter) {
    const record_scope scope(iter == 5);
    advanceSolution(iter);
  }
}

void oneKernel() {
  for (int iter = 0; iter < 8; ++iter) {
    {
      const record_scope scope(foo, iter == 5);
      advanceSolution(iter);
    }
    run(foo, 200 + iter);
  }
}

void nested() {
  const record_scope outer(foo, false);
  {
    const record_scope inner(foo, true);
    run(foo, 1);
  }
  run(foo, 2);
}

void mixedNesting() {
  const record_scope all(true);
  const record_scope notFoo(foo, false);
  run(foo, 1);
  run(bar, 2);
  const record_scope none(0); // NOLINT(modernize-use-bool-literals): it must not mean null.
  run(bar, 3);
  const record_scope onlyFoo(foo);
  run(foo, 4);
  run(bar, 5);
}

void selectors() {
  const record_scope specialization(generic<double>);
  const record_scope overload(static_cast<void (*)(Index, int *, float)>(overloaded));
  const record_scope withInternalLinkage(internal);
  run(generic<float>, 1.0F);
  run(generic<double>, 2.0);
  run<int>(overloaded, 3);
  run<float>(overloaded, 4.0F);
  run(internal, 5);
}

void workerThreads() {
  const record_scope scope(true);
  std::thread([] { run(foo, 1); }).join();
  std::thread([] {
    const record_scope own(foo);
    run(foo, 2);
  }).join();
}

void afterException() {
  try {
    const record_scope scope(true);
    run(foo, 1);
    throw std::runtime_error("leaves the scope");
  } catch (const std::runtime_error &) {
    run(foo, 2);
  }
}

template <class Kernel> bool isRefused(Kernel kernel) {
  try {
    const record_scope scope(kernel);
  } catch (const std::invalid_argument &) {
    run(foo, 1);
    return true;
  }
  return false;
}

void changingRule() {
  int mark = 0;
  for (const double threshold : {0.0, 0.0, 0.25, 0.25, 0.5}) {
    mneme::annotate(data, {.threshold = threshold, .tag = "mark"});
    run(foo, mark++);
  }
}

} // namespace

bool runSelectionCase(const Words &words) {
  data = host::allocate<int>(1);
  *data = -1;
  mneme::annotate(data, {.tag = "mark"});
  if (words[0] == "null")
    return isRefused(nullptr) && isRefused<void (*)(Index)>(nullptr);
  const std::map<std::string, std::function<void()>> cases{
      {"loop", [&] { loop(words); }},  {"iteration", everyKernelAtIterationFive},
      {"one_kernel", oneKernel},       {"nested", nested},
      {"mixed_nesting", mixedNesting}, {"selectors", selectors},
      {"workers", workerThreads},      {"exception", afterException},
      {"changing_rule", changingRule}, {"long_name", [] { run(longName<Doubled<13>::Type>, 1); }}};
  const auto found = cases.find(words[0]);
  if (found == cases.end())
    return false;
  found->second();
  return *data != -1; // Every kernel runs, recorded or not.
}

/// For Python programs, through ctypes.
extern "C" int *allocateInts(std::size_t count) { return host::allocate<int>(count); }
extern "C" void launchFoo(int *target, int mark) { host::launch(foo, {1}, {1}, target, mark); }
