#include "replay/Conflicts.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <optional>
#include <ranges>
#include <tuple>
#include <utility>

namespace mneme::replay {
namespace {

constexpr unsigned MostGroupsOfOneCause = 1024;
/// Beyond so many conflicts in all, a group gets only its first.
constexpr unsigned MostConflicts = 1 << 20;

/// Nothing for one thread.
std::optional<Cause> distanceOf(const Event &one, const Event &other) {
  if (one.block != other.block)
    return Cause::Blocks;
  if (one.thread == other.thread)
    return std::nullopt;
  return one.thread / WarpSize == other.thread / WarpSize ? Cause::Lanes : Cause::Warps;
}

/// Of many accesses: the latest by another lane, warp and block than the last one's; and the last.
using Latest = std::array<Time, 4>;
constexpr Latest NoneYet{Never, Never, Never, Never};

/// What has happened to a run of bytes that every access takes whole or not at all.
struct Cell {
  /// For reads and for writes, each weak and strong.
  std::array<Latest, 4> accesses{NoneYet, NoneYet, NoneYet, NoneYet};
  /// Whether several threads have stored the present value side by side; the warps that have
  /// stored it; and the first such store.
  bool isRepeated = false;
  unsigned storingWarps = 0;
  Time firstStore = Never;
};

class Finder {
public:
  explicit Finder(const AccessLog &log)
      : log_(log), isFlagInstruction_(log.traits.size()), startsSwap_(log.traits.size()) {}

  void searchLine(std::span<const Time> line) {
    const Event &first = log_.events[line.front()];
    unsigned edges = 0;
    bool isWritten = false;
    bool isContended = false;
    bool hasSwaps = false;
    for (const Time time : line) {
      const Event &event = log_.events[time];
      edges |= event.bytes ^ (event.bytes << 1U);
      isWritten |= event.deed != Deed::Read;
      isContended |= distanceOf(first, event).has_value();
      hasSwaps |= log_.has(event, trait::CompareAndSwap);
    }
    line_ = line;
    if (hasSwaps)
      findStartsOfSwaps();
    for (; isWritten && isContended && edges != 0; edges &= edges - 1)
      if (const unsigned later = edges & (edges - 1); later != 0)
        searchCell(std::countr_zero(edges), std::countr_zero(later));
  }

  std::vector<std::vector<Conflict>> takeGroups() {
    std::vector<std::vector<Conflict>> all;
    for (auto &[key, group] : found_) {
      const Conflict conflict = group.front();
      const Event &one = log_.events[conflict.first];
      const Event &other = log_.events[conflict.second];
      const bool isOfFlag = areStrong(one, other) && (isFlagInstruction_[one.instruction] ||
                                                      isFlagInstruction_[other.instruction]);
      // If a fence would not order all accesses of the two instructions, it is not what they lack.
      const std::optional<Cause> distance = distanceOf(one, other);
      const bool isByChance = conflict.cause == Cause::Fence && distance &&
                              found_.contains({one.instruction, other.instruction, *distance});
      if (!isOfFlag && !isByChance && !feeds(one, other) && !feeds(other, one))
        all.push_back(std::move(group));
    }
    std::ranges::sort(all, {}, [](const auto &group) { return group.front().second; });
    return all;
  }

private:
  [[nodiscard]] bool feeds(const Event &read, const Event &update) const {
    return startsSwap_[read.instruction] && update.deed == Deed::Update;
  }

  void findStartsOfSwaps() {
    std::map<std::pair<unsigned, unsigned>, const Event *> last;
    for (const Time time : line_) {
      const Event &event = log_.events[time];
      const Event *earlier = std::exchange(last[{event.block, event.thread}], &event);
      if (earlier != nullptr && earlier->deed == Deed::Read &&
          (earlier->bytes & event.bytes) != 0 && log_.has(event, trait::CompareAndSwap))
        startsSwap_[earlier->instruction] = true;
    }
  }

  /// Whether both are strong, and widely enough for these two threads.
  [[nodiscard]] bool areStrong(const Event &one, const Event &other) const {
    return log_.isStrong(one) && log_.isStrong(other) &&
           (one.block == other.block ||
            !(log_.has(one, trait::BlockScoped) || log_.has(other, trait::BlockScoped)));
  }

  /// Making an Ordering takes a pass over the log, and most kernels need none.
  bool precedes(Time first, Time second, bool withFences = false) {
    std::optional<Ordering> &ordering = withFences ? fenced_ : real_;
    if (!ordering)
      ordering.emplace(log_, withFences);
    return !distanceOf(log_.events[first], log_.events[second]) ||
           ordering->precedes(first, second);
  }

  static bool storeTheSame(const Event &one, const Event &other) {
    std::uint64_t common = 0;
    for (unsigned bytes = one.bytes & other.bytes; bytes != 0; bytes &= bytes - 1)
      common |= std::uint64_t{15} << (4 * std::countr_zero(bytes));
    return one.deed == Deed::Write && other.deed == Deed::Write &&
           ((one.value ^ other.value) & common) == 0;
  }

  /// The block that has counted last knows that the others are done with the counter.
  [[nodiscard]] bool resetsCounter(Time store, unsigned byte) const {
    const Event &own = log_.events[store];
    const std::span earlier(line_.begin(), std::ranges::lower_bound(line_, store));
    return own.deed == Deed::Write &&
           std::ranges::any_of(std::views::reverse(earlier), [&](Time time) {
             const Event &event = log_.events[time];
             return event.block == own.block && (event.bytes >> byte & 1) != 0 &&
                    log_.isStrong(event) && event.deed != Deed::Write;
           });
  }

  // Strong accesses never race by themselves. But data may be volatile too, and then still needs a
  // fence. What tells a flag from such data is that no fence would order all accesses to a flag.
  void judge(Time first, Time second, unsigned start, unsigned stop) {
    const Event &one = log_.events[first];
    const Event &other = log_.events[second];
    const std::optional<Cause> distance = distanceOf(one, other);
    const bool isStrong = areStrong(one, other);
    if (!distance || (isStrong && one.deed == Deed::Update && other.deed == Deed::Update) ||
        storeTheSame(one, other) || precedes(first, second))
      return;
    if (distance == Cause::Blocks && log_.isStrong(one) && resetsCounter(second, start))
      return;
    Cause cause = *distance;
    if (!one.isShared && distance != Cause::Lanes && precedes(first, second, true)) {
      cause = Cause::Fence;
    } else if (isStrong) {
      isFlagInstruction_[one.instruction] = isFlagInstruction_[other.instruction] = true;
      isFlag_ = true;
      return;
    } else if (log_.isStrong(one) && log_.isStrong(other)) {
      cause = Cause::Scope;
    }
    const Conflict conflict{
        .first = first, .second = second, .start = start, .stop = stop, .cause = cause};
    if (isStrong)
      ofStrongPairs_.push_back(conflict);
    else
      note(conflict);
  }

  void note(const Conflict &conflict) {
    const std::tuple key(log_.events[conflict.first].instruction,
                         log_.events[conflict.second].instruction, conflict.cause);
    if (const auto known = found_.find(key); known != found_.end()) {
      const Conflict &last = known->second.back();
      const bool isOnOtherBytes = last.start != conflict.start ||
                                  log_.events[last.first].line != log_.events[conflict.first].line;
      if (isOnOtherBytes && total_++ < MostConflicts)
        known->second.push_back(conflict);
    } else if (groupCounts_[conflict.cause]++ < MostGroupsOfOneCause) {
      found_[key] = {conflict};
    }
  }

  /// Whether another thread has stored the same value, with nothing to order the two.
  bool repeatsStore(const Cell &cell, Time time) {
    const Event &event = log_.events[time];
    return std::ranges::any_of(cell.accesses[2 + (log_.isStrong(event) ? 1 : 0)], [&](Time other) {
      return other != Never && storeTheSame(log_.events[other], event) && !precedes(other, time);
    });
  }

  void searchCell(unsigned start, unsigned stop) {
    Cell cell;
    isFlag_ = false;
    ofStrongPairs_.clear();
    for (const Time time : line_) {
      const Event &event = log_.events[time];
      if ((event.bytes >> start & 1) == 0)
        continue;
      const bool writes = event.deed != Deed::Read;
      const unsigned ownWarp = 1U << (event.thread / WarpSize);
      if (writes) {
        cell.isRepeated = repeatsStore(cell, time);
        cell.storingWarps = cell.isRepeated ? cell.storingWarps | ownWarp : ownWarp;
        cell.firstStore = cell.isRepeated ? cell.firstStore : time;
      }
      // Of several equal stores, a reader needs only one.
      const bool hasValue = !writes && cell.isRepeated &&
                            ((cell.storingWarps & ownWarp) != 0 || precedes(cell.firstStore, time));
      for (unsigned kind = 0; kind < cell.accesses.size() && !hasValue; ++kind) {
        // Reads matter only to a write, and not if they have read what it stores.
        const Time ofReads = writes ? cell.firstStore : 0;
        for (const Time earlier : cell.accesses[kind])
          if (earlier < (kind < 2 ? ofReads : time))
            judge(earlier, time, start, stop);
      }

      Latest &latest = cell.accesses[(writes ? 2 : 0) + (log_.isStrong(event) ? 1 : 0)];
      if (const Time last = std::exchange(latest.back(), time); last != Never)
        if (const std::optional<Cause> distance = distanceOf(log_.events[last], event))
          latest[static_cast<unsigned>(*distance)] = last;
    }
    if (!isFlag_)
      std::ranges::for_each(ofStrongPairs_, [&](const Conflict &each) { note(each); });
  }

  AccessLog log_;
  std::optional<Ordering> real_;
  std::optional<Ordering> fenced_;
  std::map<std::tuple<std::uint32_t, std::uint32_t, Cause>, std::vector<Conflict>> found_;
  std::map<Cause, std::size_t> groupCounts_;
  std::size_t total_ = 0;
  /// By instruction.
  std::vector<bool> isFlagInstruction_;
  std::vector<bool> startsSwap_;
  /// These are of the line and the cell that are being searched.
  std::span<const Time> line_;
  bool isFlag_ = false;
  std::vector<Conflict> ofStrongPairs_;
};

/// Numbers the lines in the order of their first accesses. Most of the time of a search would go
/// into a `std::unordered_map`.
class LineNumbers {
public:
  explicit LineNumbers(const AccessLog &log)
      : slots_(std::bit_ceil(2 * log.events.size()), Never) {}

  std::uint32_t of(const Event &event) {
    const std::uint64_t ofBlock = ~(std::uint64_t{event.block} << 24);
    const std::uint64_t key = event.isShared ? ofBlock ^ event.line : event.line;
    std::size_t slot = (key * 0x9E3779B97F4A7C15ULL >> 32) & (slots_.size() - 1);
    while (slots_[slot] != Never && keys_[slots_[slot]] != key)
      slot = (slot + 1) & (slots_.size() - 1);
    if (slots_[slot] == Never) {
      slots_[slot] = keys_.size();
      keys_.push_back(key);
    }
    return slots_[slot];
  }

private:
  std::vector<std::uint32_t> slots_;
  std::vector<std::uint64_t> keys_;
};

} // namespace

std::vector<std::vector<Conflict>> findConflicts(const AccessLog &log) {
  // The accesses are sorted by their lines, by counting, so that each line's stay in order.
  LineNumbers numbers(log);
  std::vector<std::uint32_t> numberOf(log.events.size(), Never);
  std::vector<std::uint32_t> ends;
  for (Time time = 0; time < log.events.size(); ++time)
    if (const Event &event = log.events[time]; event.deed <= Deed::Update) {
      numberOf[time] = numbers.of(event);
      if (numberOf[time] == ends.size())
        ends.push_back(0);
      ++ends[numberOf[time]];
    }
  std::vector<Time> sorted(std::reduce(ends.begin(), ends.end()));
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0U);
  for (Time time = 0; time < log.events.size(); ++time)
    if (numberOf[time] != Never)
      sorted[ends[numberOf[time]]++] = time;

  Finder finder(log);
  for (std::uint32_t start = 0; const std::uint32_t end : ends) {
    finder.searchLine(std::span(sorted).subspan(start, end - start));
    start = end;
  }
  return finder.takeGroups();
}

} // namespace mneme::replay
