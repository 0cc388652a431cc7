#include "replay/AccessWatch.hpp"

#include "replay/Handler.hpp"

#include <algorithm>
#include <limits>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>
#include <utility>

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

constexpr std::int64_t PageSize = 4096;
constexpr greg_t TrapFlag = 0x100;
constexpr greg_t FaultWasWrite = 2;

/// Signal handlers take no argument of ours, so there is one watch at a time.
struct Stepping {
  /// Gets each access to the watched pages, and returns whether to go on watching.
  std::function<bool(std::int64_t address, bool isWrite)> see;
  /// The pages that are open for the instruction that is running.
  std::vector<AddressRange> open;
} stepping;

AddressRange pageOf(std::int64_t address) {
  return {address - (address % PageSize), address - (address % PageSize) + PageSize};
}

/// Notes the access, and lets that one instruction run.
void onFault(int signal, siginfo_t *info, void *context) {
  const auto address = reinterpret_cast<std::int64_t>(info->si_addr);
  if (std::ranges::find(groups, pageOf(address)) == groups.end()) {
    (void)std::signal(signal, SIG_DFL); // The kernel's own fault happens again, and is fatal.
    return;
  }
  greg_t *registers = static_cast<ucontext_t *>(context)->uc_mcontext.gregs;
  if (stepping.see(address, (registers[REG_ERR] & FaultWasWrite) != 0)) {
    protect(stepping.open.emplace_back(pageOf(address)), PROT_READ | PROT_WRITE);
    registers[REG_EFL] |= TrapFlag;
    return;
  }
  stepping.open.clear();
  for (const AddressRange &page : groups)
    protect(page, PROT_READ | PROT_WRITE);
}

void afterStep(int /*signal*/, siginfo_t * /*info*/, void *context) {
  static_cast<ucontext_t *>(context)->uc_mcontext.gregs[REG_EFL] &= ~TrapFlag;
  for (const AddressRange &page : stepping.open)
    protect(page, PROT_NONE);
  stepping.open.clear();
}

/// Steps through the accesses to the pages in `groups`.
void step(const WatchedLaunch &launch, decltype(Stepping::see) see) {
  stepping.see = std::move(see);
  stepping.open.reserve(groups.size()); // A handler must not allocate.
  const Handler faults(SIGSEGV, onFault);
  const Handler steps(SIGTRAP, afterStep);
  for (const AddressRange &page : groups)
    protect(page, PROT_NONE);
  launch();
  for (const AddressRange &page : groups)
    protect(page, PROT_READ | PROT_WRITE);
}

} // namespace

FirstAccess firstAccessIn(std::span<const AddressRange> gaps, const WatchedLaunch &launch) {
  groups.clear();
  for (const auto &[start, stop] : gaps)
    groups.insert(groups.end(), {pageOf(start), pageOf(stop - 1)});
  FirstAccess first;
  step(launch, [&, left = 200](std::int64_t address, bool isWrite) mutable {
    if (std::ranges::any_of(gaps, [&](auto gap) { return gap[0] <= address && address < gap[1]; }))
      first = {.address = address, .isWrite = isWrite};
    return first.address == 0 && --left > 0;
  });
  return first;
}

bool readsAfterWriting(std::uintptr_t address, std::uint64_t size, const WatchedLaunch &launch) {
  const auto begin = static_cast<std::int64_t>(address);
  groups = {pageOf(begin)};
  AddressRange written{std::numeric_limits<std::int64_t>::max(), 0}; // The lowest and the highest.
  bool readsBack = false;
  step(launch, [&, left = 20'000](std::int64_t at, bool isWrite) mutable {
    if (begin <= at && std::cmp_less(at - begin, size)) {
      if (!isWrite) {
        readsBack = written[0] <= at && at <= written[1];
        return false;
      }
      written = {std::min(written[0], at), std::max(written[1], at)};
    }
    return --left > 0;
  });
  return readsBack;
}
#else
FirstAccess firstAccessIn(std::span<const AddressRange> /*gaps*/,
                          const WatchedLaunch & /*launch*/) {
  return {};
}

bool readsAfterWriting(std::uintptr_t /*address*/, std::uint64_t /*size*/,
                       const WatchedLaunch & /*launch*/) {
  return false;
}
#endif

} // namespace mneme::replay
