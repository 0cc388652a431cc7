#include "replay/AccessWatch.hpp"

#include "replay/Handler.hpp"

#include <algorithm>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

namespace mneme::replay {
namespace {

/// Each group that is used may split a mapping, and Linux allows about 65,000 of those.
constexpr std::int64_t MostGroups = 10'000;

/// The groups of the one watch that there is at a time, and whether each was used.
std::vector<AddressRange> groups;
std::vector<char> areUsed;

void protect(const AddressRange &range, int access) {
  ::mprotect(reinterpret_cast<void *>(range[0]), range[1] - range[0], access);
}

void onUse(int signal, siginfo_t *info, void * /*context*/) {
  const auto address = reinterpret_cast<std::int64_t>(info->si_addr);
  const auto group =
      std::ranges::upper_bound(groups, address, {}, [](const auto &range) { return range[1]; });
  if (group == groups.end() || address < (*group)[0]) {
    (void)std::signal(signal, SIG_DFL); // The kernel's own fault happens again, and is fatal.
    return;
  }
  areUsed[group - groups.begin()] = 1;
  protect(*group, PROT_READ | PROT_WRITE);
}

/// The address of the first access to a group, and whether that has turned out to be a write.
std::int64_t firstAccess = 0;
bool wasWrite = false;

// An access that faults again on readable pages is a write.
void onAccess(int signal, siginfo_t *info, void * /*context*/) {
  const auto address = reinterpret_cast<std::int64_t>(info->si_addr);
  if (std::ranges::none_of(
          groups, [&](const auto &each) { return each[0] <= address && address < each[1]; })) {
    (void)std::signal(signal, SIG_DFL);
    return;
  }
  for (const AddressRange &group : groups)
    protect(group, firstAccess == 0 ? PROT_READ : PROT_READ | PROT_WRITE);
  wasWrite = address == firstAccess;
  firstAccess = firstAccess == 0 ? address : firstAccess;
}

} // namespace

std::vector<AddressRange> usedPages(std::span<const AddressRange> mapped,
                                    const WatchedLaunch &launch, bool withReads) {
  std::int64_t total = 0;
  for (const auto &[start, stop] : mapped)
    total += stop - start;
  const std::int64_t groupSize = ::getpagesize() * (1 + (total / ::getpagesize() / MostGroups));
  groups.clear();
  for (const auto &[start, stop] : mapped)
    for (std::int64_t at = start; at < stop; at += groupSize)
      groups.push_back({at, std::min(at + groupSize, stop)});
  areUsed.assign(groups.size(), 0);

  const Handler faults(SIGSEGV, onUse);
  for (const AddressRange &range : mapped)
    protect(range, withReads ? PROT_NONE : PROT_READ);
  launch();
  for (const AddressRange &range : mapped)
    protect(range, PROT_READ | PROT_WRITE);

  std::vector<AddressRange> used;
  for (std::size_t number = 0; number < groups.size(); ++number)
    if (areUsed[number] != 0)
      used.push_back(groups[number]);
  return used;
}

std::int64_t firstReadIn(std::span<const AddressRange> pages, const WatchedLaunch &launch) {
  groups.assign(pages.begin(), pages.end());
  firstAccess = 0;
  wasWrite = false;
  const Handler faults(SIGSEGV, onAccess);
  for (const AddressRange &range : pages)
    protect(range, PROT_NONE);
  launch();
  for (const AddressRange &range : pages)
    protect(range, PROT_READ | PROT_WRITE);
  return wasWrite ? 0 : firstAccess;
}

#ifdef __x86_64__
namespace {

constexpr std::uintptr_t PageSize = 4096;
constexpr greg_t TrapFlag = 0x100;
constexpr greg_t FaultWasWrite = 2;
constexpr int MostFaults = 20'000;

/// Signal handlers take no argument of ours, so there is one watch at a time.
struct Watch {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  /// The addresses of the lowest and the highest write.
  std::uintptr_t lowest = ~std::uintptr_t{0};
  std::uintptr_t highest = 0;
  int faults = 0;
  bool readBack = false;
} watch;

void protect(int access) {
  ::mprotect(reinterpret_cast<void *>(watch.begin - (watch.begin % PageSize)), PageSize, access);
}

/// Notes the access, and lets that one instruction run. The first watched read ends the watch.
void onFault(int signal, siginfo_t *info, void *context) {
  const auto address = reinterpret_cast<std::uintptr_t>(info->si_addr);
  if (address / PageSize != watch.begin / PageSize) {
    (void)std::signal(signal, SIG_DFL); // The kernel's own fault happens again, and is fatal.
    return;
  }
  protect(PROT_READ | PROT_WRITE);
  greg_t *registers = static_cast<ucontext_t *>(context)->uc_mcontext.gregs;
  if (watch.begin <= address && address < watch.end) {
    if ((registers[REG_ERR] & FaultWasWrite) == 0) {
      watch.readBack = watch.lowest <= address && address <= watch.highest;
      return;
    }
    watch.lowest = std::min(watch.lowest, address);
    watch.highest = std::max(watch.highest, address);
  }
  if (++watch.faults < MostFaults)
    registers[REG_EFL] |= TrapFlag;
}

void afterStep(int /*signal*/, siginfo_t * /*info*/, void *context) {
  static_cast<ucontext_t *>(context)->uc_mcontext.gregs[REG_EFL] &= ~TrapFlag;
  protect(PROT_NONE);
}

} // namespace

bool readsAfterWriting(std::uintptr_t address, std::uint64_t size, const WatchedLaunch &launch) {
  watch = {.begin = address, .end = address + size};
  const Handler faults(SIGSEGV, onFault);
  const Handler steps(SIGTRAP, afterStep);
  protect(PROT_NONE);
  launch();
  protect(PROT_READ | PROT_WRITE);
  return watch.readBack;
}
#else
bool readsAfterWriting(std::uintptr_t /*address*/, std::uint64_t /*size*/,
                       const WatchedLaunch & /*launch*/) {
  return false;
}
#endif

} // namespace mneme::replay
