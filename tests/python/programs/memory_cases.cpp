// Cases about what a record holds, and how it replays.
#include "cases.hpp"
#include "mneme/MnemeAnnotation.hpp"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <stdexcept>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

namespace host = mneme::host;
using host::Index;

int calls = 1;

namespace {

double twice(double value);

void scale(Index index, double *x, double a) { // scale: first line
  const std::size_t i = index.global();
  x[i] = twice(x[i] * a) / 2;
} // scale: last line

double twice(double value) { return value + value + std::floor(value / 1e300); }

bool scales(std::size_t count = N) {
  double *x = filled(1.5, count);
  host::launch(scale, {2, 2}, {4, 2, 2}, x, 2.0);
  const bool ok = std::count(x, x + count, 3.0) == N;
  host::release(x);
  return ok;
}

struct Node {
  Node *next;
  float *values;
};
struct __attribute__((packed)) PackedList {
  char pad;
  Node *head;
};

void chase(Index index, PackedList list, float *out) {
  for (const Node *node = list.head; node != nullptr; node = node->next)
    out[index.global()] += node->values[index.global()];
}

bool linkedList() {
  Node *head = nullptr;
  for (int i = 0; i < 50; ++i)
    head = filled(Node{.next = head, .values = filled(1.0F)}, 1);
  filled('u', 100000); // Nothing points to it.
  float *out = filled(0.0F);
  host::launch(chase, {N / 8}, {8}, PackedList{.pad = 'x', .head = head}, out);
  return out[N - 1] == 50;
}

int target = 5;
int *alias = &target;
int *indirect = nullptr;

void useGlobals(Index /*index*/, int *viaArgument, int **viaMemory) {
  *indirect = ++calls + ++*alias + ++*viaArgument + ++**viaMemory;
  *viaMemory = &calls;
}

bool globals() {
  indirect = filled(0, 1);
  alias = std::getenv("NEVER_SET") != nullptr ? indirect : alias; // Keeps it a variable.
  host::launch(useGlobals, {1}, {1}, &target, filled(&target, 1));
  return calls == 42 && target == 8;
}

void increment(Index index, int *x) { ++x[index.global()]; }

bool threads() {
  std::vector<int *> counters(8);
  {
    std::vector<std::jthread> workers(counters.size());
    for (std::size_t t = 0; t < counters.size(); ++t)
      workers[t] = std::jthread([t, &counters] {
        counters[t] = filled(0);
        for (int i = 0; i < 100; ++i) {
          host::launch(increment, {1 + t}, {1}, counters[t]);
          host::release(filled(1));
        }
      });
  }
  return std::ranges::all_of(counters, [](const int *x) { return *x == 100; });
}

bool forks() {
  int *x = filled(0);
  host::launch(increment, {1}, {1}, x);
  const pid_t child = ::fork();
  host::launch(increment, {child == 0 ? 1 : 2}, {1}, x);
  if (child == 0)
    ::_exit(0);
  return ::waitpid(child, nullptr, 0) == child && *x == 2;
}

/// Behaves as $KERNEL_DOES says, which the tests set for recording or for replay.
void moody(Index /*index*/, float *x, int *counts) {
  static thread_local int launches = 0;
  const char *setting = std::getenv("KERNEL_DOES");
  const std::string does = setting != nullptr ? setting : "";
  if (does == "nothing")
    return;
  for (std::size_t i = 0; i < N; ++i)
    x[i] += does == "only jitter" ? 0 : 1;
  *counts += does == "only jitter" ? 0 : 1;
  if (does == "drift" || (does == "drift late" && ++launches == 4))
    x[3] += 0.001F;
  if (does.find("jitter") != std::string::npos)
    for (std::size_t i = 8; i < N; ++i)
      x[i] += 1e-6F * static_cast<float>(std::random_device()() % 8);
  if (does == "overread")
    x[0] += static_cast<float>(counts[1]);
  if (does == "miscount" || does == "jitter and miscount")
    ++*counts;
  if (does == "overrun")
    counts[1] = 0;
  if (does == "print")
    std::puts("from the kernel");
  if (does == "crash" || does == "kill")
    (void)std::raise(does == "crash" ? SIGSEGV : SIGKILL);
  if (does == "dawdle")
    ::usleep(100000);
  if (does == "wait")
    (void)std::getchar();
  if (does == "throw")
    throw std::runtime_error("from the kernel");
  while (does == "hang")
    ::pause();
}

/// `moody [THRESHOLD]`
bool launchesMoody(const Words &words) {
  float *x = filled(1.0F);
  if (words.size() > 1)
    mneme::annotate(x, {.threshold = std::stod(words[1]), .tag = "x"});
  try {
    host::launch(moody, {1}, {1}, x, filled(0, 1));
  } catch (const std::runtime_error &) {
    return scales();
  }
  return true;
}

bool specAnnotations() {
  double *buffer = filled(1.0);
  mneme::annotate<double>(buffer, mneme::Metadata{
                                      .threshold = 1e-6,
                                      .threshold_kind = mneme::ThresholdKind::Relative,
                                      .norm = mneme::Norm::Linf,
                                      .tag = std::string("my_buffer"),
                                  });
  host::launch(scale, {1}, {N}, buffer, 2.0);
  mneme::annotate(buffer, mneme::Metadata{
                              .builtin = mneme::BuiltinDType::F64,
                              .threshold = 1e-3,
                              .threshold_kind = mneme::ThresholdKind::Absolute,
                              .norm = mneme::Norm::L2,
                              .tag = std::string("output_vector"),
                          });
  host::launch(scale, {1}, {N}, buffer, 2.0);
  mneme::annotate(buffer, {.tag = "too late"});
  return true;
}

template <class... Types> void annotateOneOfEach() {
  int position = 0;
  (mneme::annotate(filled(Types{}), {.builtin = mneme::BuiltinDType::F16,
                                     .tag = "type" + std::to_string(position++)}),
   ...);
}

bool annotationForms() {
  annotateOneOfEach<std::uint8_t, std::int8_t, std::uint16_t, std::int16_t, std::uint32_t,
                    std::int32_t, unsigned long long, std::int64_t, float, double, Node, char>();
  const void *untyped = filled(0.0F);
  mneme::annotate(untyped, {.builtin = mneme::BuiltinDType::BF16, .tag = "untyped"});

  auto *pool = host::allocate<double>(4 * N);
  mneme::annotate(pool + N, N * sizeof(double),
                  {.builtin = mneme::BuiltinDType::F64, .tag = "part"});
  mneme::annotate(pool + (3 * N), {.tag = "rest"});

  double *freed = filled(0.0);
  mneme::annotate(freed, {.tag = "freed"});
  host::release(freed);
  const bool reused = filled(0.0) == freed;
  mneme::annotate(&target, {.tag = "unknown"});

  std::fill_n(pool, 4 * N, 1.0);
  host::launch(scale, {4}, {N}, pool, 2.0);
  return reused;
}

template <class Action> bool throwsInvalidArgument(const Action &action) {
  try {
    action();
  } catch (const std::invalid_argument &) {
    return true;
  }
  return false;
}

bool badArguments() {
  double *x = filled(1.0);
  return throwsInvalidArgument([&] { mneme::annotate(x, {.threshold = -1}); }) &&
         throwsInvalidArgument([&] { mneme::annotate(x, 8, {.threshold = std::nan("")}); }) &&
         throwsInvalidArgument([&] { host::release(x + 1); }) &&
         throwsInvalidArgument([&] { host::launch(scale, {0}, {1}, x, 1.0); });
}

} // namespace

bool runMemoryCase(const Words &words) {
  const Cases cases{{"scale", [] { return scales(); }},
                    {"large", [] { return scales(1 << 20); }},
                    {"chase", linkedList},
                    {"globals", globals},
                    {"threads", threads},
                    {"fork", forks},
                    {"moody", [&] { return launchesMoody(words); }},
                    {"spec_annotations", specAnnotations},
                    {"annotation_forms", annotationForms},
                    {"bad_arguments", badArguments}};
  return cases.contains(words[0]) && cases.at(words[0])();
}
