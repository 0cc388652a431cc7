#include "recorder/origin/Ranges.hpp"

#include "runtime/ProcessWide.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <unistd.h>

namespace mneme::recorder {
namespace {

/// A program that never closes its ranges must not fill the memory. The oldest are forgotten.
constexpr std::size_t MostOpenRanges = 64;
constexpr std::size_t LongestName = 4096;

struct Told {
  std::mutex mutex;
  std::vector<Range> ofMainThread;
  std::map<std::uint64_t, std::string> started;
  std::map<DeviceAddress, NamedArray> arrays;
};

/// These spare every launch of most programs the lock.
std::atomic<bool> hasSeenRanges{false};
std::atomic<bool> hasSeenArrays{false};

std::atomic<std::uint64_t> lastRange{0};
std::atomic<RangeListener *> rangeListener{nullptr};

void tellOfEnd(std::uint64_t range, const std::string &call) {
  if (RangeListener *listener = rangeListener; listener != nullptr && range != 0)
    listener->rangeEnded(range, call);
}

bool isMainThread() {
  thread_local const bool isMain = ::gettid() == ::getpid();
  return isMain;
}

/// A thread's destructors may still open ranges, so a key owns these and not a thread_local.
std::vector<Range> &rangesOfOtherThread() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    if (::pthread_key_create(&made,
                             [](void *own) { delete static_cast<std::vector<Range> *>(own); }) != 0)
      throw std::runtime_error("the process has no thread-specific key left");
    return made;
  }();
  auto *own = static_cast<std::vector<Range> *>(::pthread_getspecific(key));
  if (own == nullptr)
    ::pthread_setspecific(key, own = new std::vector<Range>);
  return *own;
}

template <class Change> void changeTold(const Change &change) noexcept {
  try {
    auto &told = runtime::processWide<Told>();
    const std::scoped_lock lock(told.mutex);
    change(told);
  } catch (const std::exception &) {
    return; // Memory has run out, and a record is as good without a name.
  }
}

template <class Change> void changeOwnRanges(const Change &change) noexcept {
  try {
    if (isMainThread())
      changeTold([&](Told &told) { change(told.ofMainThread); });
    else
      change(rangesOfOtherThread());
  } catch (const std::exception &) {
    return; // As in changeTold().
  }
}

} // namespace

const void *const DomainOfModules = &lastRange;

void listenToRanges(RangeListener *listener) { rangeListener = listener; }

bool isAwaited(std::uint64_t range) noexcept {
  RangeListener *listener = rangeListener;
  return listener != nullptr && listener->awaits(range);
}

std::uint64_t pushRange(const void *domain, std::string_view name, bool isLabel) noexcept {
  hasSeenRanges.store(true, std::memory_order_relaxed);
  const std::uint64_t number = ++lastRange;
  changeOwnRanges([&](std::vector<Range> &ranges) {
    if (ranges.size() == MostOpenRanges)
      ranges.erase(ranges.begin());
    ranges.push_back({.domain = domain,
                      .name = std::string(name.substr(0, LongestName)),
                      .isLabel = isLabel,
                      .number = number});
  });
  return number;
}

void popRange(const void *domain, const std::string &call) noexcept {
  std::uint64_t number = 0;
  changeOwnRanges([&](std::vector<Range> &ranges) {
    const auto last = std::ranges::find(ranges.rbegin(), ranges.rend(), domain, &Range::domain);
    if (last != ranges.rend()) {
      number = last->number;
      ranges.erase(std::next(last).base());
    }
  });
  tellOfEnd(number, call);
}

std::uint64_t startRange(std::string_view name) noexcept {
  hasSeenRanges.store(true, std::memory_order_relaxed);
  std::uint64_t number = 0;
  changeTold([&](Told &told) {
    if (told.started.size() == MostOpenRanges)
      told.started.erase(told.started.begin());
    told.started.emplace(number = ++lastRange, name.substr(0, LongestName));
  });
  return number;
}

void endRange(std::uint64_t number) noexcept {
  changeTold([&](Told &told) { told.started.erase(number); });
  tellOfEnd(number, {});
}

bool isAutogradThread() {
  thread_local const bool isAutograds = [] {
    std::array<char, 16> name{};
    ::pthread_getname_np(::pthread_self(), name.data(), name.size());
    return std::string_view(name.data()).starts_with("pt_autograd_");
  }();
  return isAutograds;
}

std::vector<Range> openRanges() {
  std::vector<Range> ranges;
  if (!hasSeenRanges.load(std::memory_order_relaxed))
    return ranges;
  if (!isMainThread())
    ranges = rangesOfOtherThread();
  auto &told = runtime::processWide<Told>();
  const std::scoped_lock lock(told.mutex);
  if (isMainThread() || isAutogradThread())
    ranges.insert(ranges.begin(), told.ofMainThread.begin(), told.ofMainThread.end());
  auto place = ranges.begin();
  for (const auto &[number, name] : told.started)
    place = std::next(ranges.insert(place, {.domain = nullptr, .name = name, .number = number}));
  return ranges;
}

void nameArray(Extent extent, std::string_view name) noexcept {
  hasSeenArrays.store(true, std::memory_order_relaxed);
  changeTold([&](Told &told) {
    told.arrays[extent.begin] = {.extent = extent,
                                 .name = std::string(name.substr(0, LongestName))};
  });
}

void forgetArray(DeviceAddress begin) noexcept {
  changeTold([&](Told &told) { told.arrays.erase(begin); });
}

bool hasNamedArrays() { return hasSeenArrays.load(std::memory_order_relaxed); }

std::vector<NamedArray> namedArraysIn(Extent extent) {
  auto &told = runtime::processWide<Told>();
  const std::scoped_lock lock(told.mutex);
  auto next = told.arrays.upper_bound(extent.begin);
  if (next != told.arrays.begin() && std::prev(next)->second.extent.end > extent.begin)
    --next;
  std::vector<NamedArray> found;
  for (; next != told.arrays.end() && next->first < extent.end; ++next)
    found.push_back(next->second);
  return found;
}

} // namespace mneme::recorder
