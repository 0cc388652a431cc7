#include "replay/HostReplay.hpp"

#include "replay/Altering.hpp"
#include "replay/Handler.hpp"
#include "runtime/RecorderLink.hpp"
#include "snapshot/FileDescriptor.hpp"
#include "snapshot/Threads.hpp"

#include <chrono>
#include <csetjmp>
#include <cstring>
#include <numeric>
#include <sys/mman.h>

namespace mneme::replay {
namespace {

constexpr std::size_t TilesPerThread = 32;

constexpr std::uint64_t MostPoisonedThreads = 1 << 16;

/// The next function that its caller calls has its variables where this one has `words`.
[[gnu::noinline]] void fillStack(std::uint64_t pattern) {
  std::array<std::uint64_t, 128> words; // NOLINT(cppcoreguidelines-pro-type-member-init)
  words.fill(pattern);
  asm volatile("" : : "r"(words.data()) : "memory");
}

/// Visits each point once. A shuffle steps by a number that has no factor in common with the count.
template <class Visit> void forEachPoint(host::Dim3 size, HostOrder order, const Visit &visit) {
  const std::uint64_t count = size.count();
  std::uint64_t step = order == HostOrder::Rising ? 1 : count - 1;
  std::uint64_t number = order == HostOrder::Rising ? 0 : count - 1;
  if (order == HostOrder::Shuffled) {
    number = count / 2;
    for (step = (count * 5 / 8) + 1; std::gcd(step, count) != 1;)
      ++step;
  }
  for (std::uint64_t left = count; left > 0; --left, number = (number + step) % count)
    visit(host::Dim3(number % size.x, number / size.x % size.y, number / size.x / size.y));
}

void execute(const host::detail::Launch &launch, const Manner &manner) {
  if (manner.order == HostOrder::Rising && manner.stackPattern == 0) {
    runtime::execute(launch);
    return;
  }
  host::Index index{.block = {}, .thread = {}, .gridSize = launch.grid, .blockSize = launch.block};
  std::uint64_t threads = 0;
  forEachPoint(launch.grid, manner.order, [&](host::Dim3 block) {
    forEachPoint(launch.block, manner.order, [&](host::Dim3 thread) {
      index.block = block;
      index.thread = thread;
      if (manner.stackPattern != 0 && threads++ < MostPoisonedThreads)
        fillStack(manner.stackPattern);
      launch.invoker(launch.kernel, index, launch.arguments);
    });
  });
}

sigjmp_buf beforeKernel;

void leaveKernel(int signal, siginfo_t * /*info*/, void * /*context*/) {
  siglongjmp(beforeKernel, signal);
}

/// Returns the signal of a fault, or 0.
int executeGuarded(const host::detail::Launch &launch, const Manner &manner) {
  const std::array<Handler, 4> handlers{{{SIGSEGV, leaveKernel},
                                         {SIGBUS, leaveKernel},
                                         {SIGFPE, leaveKernel},
                                         {SIGILL, leaveKernel}}};
  if (const int signal = sigsetjmp(beforeKernel, 1); signal != 0)
    return signal;
  execute(launch, manner);
  return 0;
}

} // namespace

void copyTiles(std::span<const TileTask> tasks) {
  forEachInParallel(tilesIn(tasks), TilesPerThread, [&](std::size_t number) {
    const Tile tile = tileAt(tasks.data(), tasks.size(), number);
    std::memcpy(tile.target, tile.source, tile.size);
  });
}

void screenTiles(std::span<const TileTask> tasks, screen::Summary *summaries) {
  forEachInParallel(tilesIn(tasks), TilesPerThread, [&](std::size_t number) {
    const Tile tile = tileAt(tasks.data(), tasks.size(), number);
    summaries[number] = screen::summariseTile(tile.source, tile.target, tile.size, tile.rule);
  });
}

void alterAll(std::span<const Alteration> tasks) {
  forEachInParallel(tasks.size(), TilesPerThread,
                    [&](std::size_t number) { alter(tasks[number], 0, 1); });
}

bool mapAt(DeviceAddress address, std::size_t size) {
  auto *wanted = reinterpret_cast<void *>(toInteger(address));
  void *mapping = ::mmap(wanted, size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
  if (mapping == MAP_FAILED && errno != EEXIST)
    throwErrno("cannot map " + std::to_string(size) + " bytes at " + toString(address));
  return mapping == wanted; // Linux before 4.17 takes the address as a hint.
}

void unmap(DeviceAddress address, std::size_t size) {
  ::munmap(reinterpret_cast<void *>(toInteger(address)), size);
}

std::int64_t runKernel(DeviceAddress kernel, DeviceAddress invoker, host::Dim3 grid,
                       host::Dim3 block, const std::vector<std::string> &arguments, Manner manner) {
  struct alignas(128) Slot { // Enough for any parameter type.
    std::array<char, 128> bytes;
  };
  std::vector<std::vector<Slot>> storage;
  std::vector<const void *> pointers;
  for (const std::string &argument : arguments) {
    Slot *slots = storage.emplace_back((argument.size() / sizeof(Slot)) + 1).data();
    pointers.push_back(std::memcpy(slots, argument.data(), argument.size()));
  }
  const host::detail::Launch launch{
      .kernel = reinterpret_cast<host::detail::AnyKernel>(toInteger(kernel)),
      .invoker = reinterpret_cast<host::detail::Invoker>(toInteger(invoker)),
      .grid = grid,
      .block = block,
      .arguments = pointers.data(),
      .argumentSizes = nullptr,
      .argumentCount = pointers.size()};
  const auto start = std::chrono::steady_clock::now();
  if (!manner.isGuarded)
    execute(launch, manner);
  else if (const int signal = executeGuarded(launch, manner); signal != 0)
    return -signal;
  const std::chrono::nanoseconds elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count();
}

} // namespace mneme::replay
