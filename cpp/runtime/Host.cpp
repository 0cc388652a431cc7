#include "runtime/ProcessWide.hpp"
#include "runtime/RecorderLink.hpp"

#include <limits>
#include <map>
#include <new>
#include <stdexcept>
#include <sys/mman.h>

namespace mneme {
namespace {

/// Unused room on each side of an allocation. The recorder takes whatever lies near a pointer, so
/// without it every allocation would drag its neighbour into the record.
constexpr std::size_t Margin = 8192;

struct LiveAllocations {
  std::mutex mutex;
  std::map<const void *, std::size_t> sizes;
};

template <class Visit> void forEachPoint(host::Dim3 size, host::Dim3 &point, const Visit &visit) {
  for (point.z = 0; point.z < size.z; ++point.z)
    for (point.y = 0; point.y < size.y; ++point.y)
      for (point.x = 0; point.x < size.x; ++point.x)
        visit();
}

} // namespace

// Allocations get pages of their own, so that replay can map the same addresses.
void *host::detail::allocateBytes(std::size_t count, std::size_t elementSize) {
  if (count > (std::numeric_limits<std::size_t>::max() - (2 * Margin)) / elementSize)
    throw std::bad_alloc();
  const std::size_t size = count * elementSize;
  void *mapping = ::mmap(nullptr, size + (2 * Margin), PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    throw std::bad_alloc();
  char *pointer = static_cast<char *>(mapping) + Margin;
  {
    auto &live = runtime::processWide<LiveAllocations>();
    const std::scoped_lock lock(live.mutex);
    live.sizes[pointer] = size;
  }
  if (runtime::RecorderHooks *recorder = runtime::recorderHooks())
    recorder->hostAllocated(addressOf(pointer), size);
  return pointer;
}

void host::release(const void *pointer) {
  if (pointer == nullptr)
    return;
  auto &live = runtime::processWide<LiveAllocations>();
  std::unique_lock lock(live.mutex);
  const auto allocation = live.sizes.extract(pointer);
  lock.unlock();
  if (!allocation)
    throw std::invalid_argument("mneme::host::release: " + toString(addressOf(pointer)) +
                                " is not a live result of mneme::host::allocate");
  if (runtime::RecorderHooks *recorder = runtime::recorderHooks())
    recorder->hostReleasing(addressOf(pointer));
  ::munmap(static_cast<char *>(const_cast<void *>(pointer)) - Margin,
           allocation.mapped() + (2 * Margin));
}

void host::detail::submit(const Launch &launch) {
  if (launch.kernel == nullptr)
    throw std::invalid_argument("mneme::host::launch: the kernel pointer is null");
  if (launch.grid.count() == 0 || launch.block.count() == 0)
    throw std::invalid_argument("mneme::host::launch: every dimension must be at least 1");
  if (runtime::RecorderHooks *recorder = runtime::recorderHooks())
    recorder->hostLaunch(launch);
  else
    runtime::execute(launch);
}

void runtime::execute(const host::detail::Launch &launch) {
  host::Index index{.block = {}, .thread = {}, .gridSize = launch.grid, .blockSize = launch.block};
  forEachPoint(launch.grid, index.block, [&] {
    forEachPoint(launch.block, index.thread,
                 [&] { launch.invoker(launch.kernel, index, launch.arguments); });
  });
}

} // namespace mneme
