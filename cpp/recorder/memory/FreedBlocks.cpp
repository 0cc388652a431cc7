#include "recorder/memory/FreedBlocks.hpp"

#include "recorder/LoadedObject.hpp"
#include "runtime/ProcessWide.hpp"

#include <atomic>
#include <dlfcn.h>
#include <link.h>
#include <utility>

namespace mneme::recorder {
namespace {

/// c10::reportMemoryUsageToProfiler(void *, int64_t, size_t, size_t, c10::Device)
constexpr const char *ReportOfBlock = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
using ReportOfBlockType = void(void *, std::int64_t, std::size_t, std::size_t, std::uint16_t);

/// The allocator holds its own lock while it reports. So nothing may be called under this one.
struct Collectors {
  std::mutex mutex;
  std::vector<FreedBlocks *> all;
};
std::atomic<unsigned> collectorCount{0};
std::atomic<ReportOfBlockType *> profilersReport{nullptr};

/// Returns whether the allocator's library is loaded, and now calls `function`.
bool redirectReports(ReportOfBlockType *function) {
  const char *path = nullptr;
  const auto findPath = [](dl_phdr_info *info, std::size_t, void *found) {
    const bool isIt = std::string_view(info->dlpi_name).ends_with("/libc10_cuda.so");
    if (isIt)
      *static_cast<const char **>(found) = info->dlpi_name;
    return static_cast<int>(isIt);
  };
  ::dl_iterate_phdr(findPath, static_cast<void *>(&path));
  void *library = path != nullptr ? ::dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  link_map *map = nullptr;
  if (library == nullptr || ::dlinfo(library, RTLD_DI_LINKMAP, static_cast<void *>(&map)) != 0)
    return false;
  profilersReport = reinterpret_cast<ReportOfBlockType *>(::dlsym(library, ReportOfBlock));
  return profilersReport != nullptr &&
         readMappedFile(map->l_ld)->redirectImport(map->l_addr, ReportOfBlock,
                                                   reinterpret_cast<void (*)()>(function));
}

} // namespace

FreedBlocks::FreedBlocks() {
  areSeen();
  auto &collectors = runtime::processWide<Collectors>();
  const std::scoped_lock lock(collectors.mutex);
  collectors.all.push_back(this);
  ++collectorCount;
}

FreedBlocks::~FreedBlocks() {
  auto &collectors = runtime::processWide<Collectors>();
  const std::scoped_lock lock(collectors.mutex);
  std::erase(collectors.all, this);
  --collectorCount;
}

bool FreedBlocks::areSeen() {
  static std::atomic<bool> isRedirected{false};
  try {
    if (!isRedirected && redirectReports(onChange))
      isRedirected = true;
    return isRedirected;
  } catch (const std::exception &) {
    return false; // Its file is gone.
  }
}

void FreedBlocks::onChange(void *block, std::int64_t size, std::size_t allocated,
                           std::size_t reserved, std::uint16_t device) {
  if (size < 0 && collectorCount != 0) {
    auto &collectors = runtime::processWide<Collectors>();
    const std::scoped_lock lock(collectors.mutex);
    for (FreedBlocks *each : collectors.all)
      each->freed_.push_back({.begin = addressOf(block), .end = addressOf(block) + -size});
  }
  profilersReport.load()(block, size, allocated, reserved, device);
}

std::vector<Extent> FreedBlocks::take() {
  const std::scoped_lock lock(runtime::processWide<Collectors>().mutex);
  return std::exchange(freed_, {});
}

} // namespace mneme::recorder
