#include "replay/HostReplay.hpp"

#include "runtime/RecorderLink.hpp"
#include "snapshot/FileDescriptor.hpp"
#include "snapshot/Threads.hpp"

#include <chrono>
#include <cstring>
#include <sys/mman.h>

namespace mneme::replay {
namespace {

constexpr std::size_t TilesPerThread = 32;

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

std::uint64_t runKernel(DeviceAddress kernel, DeviceAddress invoker, host::Dim3 grid,
                        host::Dim3 block, const std::vector<std::string> &arguments) {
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
  runtime::execute(launch);
  const std::chrono::nanoseconds elapsed = std::chrono::steady_clock::now() - start;
  return static_cast<std::uint64_t>(elapsed.count());
}

} // namespace mneme::replay
