#include "replay/HostReplay.hpp"

#include "replay/Altering.hpp"
#include "replay/Handler.hpp"
#include "runtime/RecorderLink.hpp"
#include "snapshot/FileDescriptor.hpp"
#include "snapshot/Threads.hpp"

#include <chrono>
#include <csetjmp>
#include <cstring>
#include <malloc.h>
#include <map>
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
template <class Work> int runGuarded(const Work &work) {
  const std::array<Handler, 4> handlers{{{SIGSEGV, leaveKernel},
                                         {SIGBUS, leaveKernel},
                                         {SIGFPE, leaveKernel},
                                         {SIGILL, leaveKernel}}};
  if (const int signal = sigsetjmp(beforeKernel, 1); signal != 0)
    return signal;
  work();
  return 0;
}

/// As runKernel().
template <class Work> std::int64_t timeOf(const Work &work, bool isGuarded) {
  const auto start = std::chrono::steady_clock::now();
  if (!isGuarded)
    work();
  else if (const int signal = runGuarded(work); signal != 0)
    return -signal;
  const std::chrono::nanoseconds elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count();
}

/// Copies of the arguments that are aligned for any type.
class AlignedArguments {
public:
  explicit AlignedArguments(const std::vector<std::string> &arguments) {
    for (const std::string &argument : arguments) {
      Slot *slots = storage_.emplace_back((argument.size() / sizeof(Slot)) + 1).data();
      pointers_.push_back(std::memcpy(slots, argument.data(), argument.size()));
    }
  }

  [[nodiscard]] const void *const *pointers() const { return pointers_.data(); }

private:
  struct alignas(128) Slot {
    std::array<char, 128> bytes;
  };

  std::vector<std::vector<Slot>> storage_;
  std::vector<const void *> pointers_;
};

/// That of the launcher which is being called.
Manner launchersManner;

void submitForLauncher(const host::detail::Launch &launch) {
  if (launch.kernel == nullptr || launch.grid.count() == 0 || launch.block.count() == 0)
    host::detail::submit(launch); // It throws.
  execute(launch, launchersManner);
}

/// The sizes of what launchers have allocated through the host runtime.
std::map<const void *, std::size_t> launchersMemory;

void *allocateForLauncher(std::size_t count, std::size_t elementSize) {
  void *memory = host::detail::allocateBytes(count, elementSize);
  launchersMemory[memory] = count * elementSize;
  return memory;
}

void releaseForLauncher(const void *memory) {
  launchersMemory.erase(memory);
  host::release(memory);
}

std::int64_t allocatedBytes() {
#if __GLIBC_PREREQ(2, 33)
  const auto heap = ::mallinfo2();
#else
  const auto heap = ::mallinfo();
#endif
  auto bytes = static_cast<std::int64_t>(heap.uordblks) + static_cast<std::int64_t>(heap.hblkhd);
  for (const auto &[memory, size] : launchersMemory)
    bytes += static_cast<std::int64_t>(size);
  return bytes;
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
  const AlignedArguments aligned(arguments);
  const host::detail::Launch launch{
      .kernel = reinterpret_cast<host::detail::AnyKernel>(toInteger(kernel)),
      .invoker = reinterpret_cast<host::detail::Invoker>(toInteger(invoker)),
      .grid = grid,
      .block = block,
      .arguments = aligned.pointers(),
      .argumentSizes = nullptr,
      .argumentCount = arguments.size()};
  return timeOf([&] { execute(launch, manner); }, manner.isGuarded);
}

void adopt(const Launcher &launcher) {
  launcher.redirect("_ZN5mneme4host6detail6submitERKNS1_6LaunchE",
                    reinterpret_cast<void (*)()>(submitForLauncher));
  launcher.redirect("_ZN5mneme4host6detail13allocateBytesEmm",
                    reinterpret_cast<void (*)()>(allocateForLauncher));
  launcher.redirect("_ZN5mneme4host7releaseEPKv", reinterpret_cast<void (*)()>(releaseForLauncher));
}

LauncherCall callLauncher(const Launcher &launcher, const std::vector<std::string> &arguments,
                          Manner manner) {
  const AlignedArguments aligned(arguments);
  std::optional<Launcher::Failure> failure;
  launchersManner = manner;
  // malloc then fills memory with the complement of this byte, which must not be zero.
  const int perturbation = static_cast<int>(~manner.stackPattern & 0xFFU) | 1;
  ::mallopt(M_PERTURB, manner.stackPattern != 0 ? perturbation : 0);
  const std::int64_t before = allocatedBytes();
  const std::int64_t nanoseconds =
      timeOf([&] { failure = launcher.call(aligned.pointers(), nullptr); }, manner.isGuarded);
  ::mallopt(M_PERTURB, 0);
  return {.nanoseconds = nanoseconds,
          .failure = failure ? failure->deed : "",
          .keptBytes = allocatedBytes() - before};
}

} // namespace mneme::replay
