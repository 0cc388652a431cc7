#include "replay/Ordering.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <ranges>
#include <utility>

namespace mneme::replay {
namespace {

unsigned lanesOf(const Event &event) {
  return event.deed > Deed::Update ? event.value : 1U << (event.thread % WarpSize);
}

template <class Visit> void forEachLane(unsigned lanes, const Visit &visit) {
  for (; lanes != 0; lanes &= lanes - 1)
    visit(std::countr_zero(lanes));
}

void lower(Time &time, Time other) { time = std::min(time, other); }

/// As seen from one time, looking ahead.
struct Outlook {
  /// The next strong write, and the next that follows a fence of the whole device.
  Time signal = Never;
  Time fencedSignal = Never;

  void join(const Outlook &other) {
    lower(signal, other.signal);
    lower(fencedSignal, other.fencedSignal);
  }
};

} // namespace

Ordering::Ordering(const AccessLog &log, bool assumesFences)
    : log_(log), assumesFences_(assumesFences), times_(log.events.size()),
      isKnown_(log.events.size()) {
  for (const unsigned trait : {trait::BlockFence, trait::DeviceFence, trait::Collective}) {
    std::vector<std::uint32_t> &found = instructions_[trait];
    for (std::uint32_t instruction = 0; instruction < log.traits.size(); ++instruction)
      if ((log.traits[instruction] & trait) != 0)
        found.push_back(instruction);
  }
  std::vector<Time> *own = nullptr;
  for (Time time = 0; time < log.events.size(); ++time) {
    if (time == 0 || log.events[time].block != log.events[time - 1].block)
      own = &pending_[log.events[time].block];
    own->push_back(time);
    hasArrivals_ |= log.events[time].deed == Deed::Arrive;
  }
}

bool Ordering::passes(unsigned trait, std::uint32_t from, std::uint32_t to) const {
  const std::vector<std::uint32_t> &found = instructions_.at(trait);
  if (found.empty())
    return false;
  if (to <= from)
    return found.front() <= to || found.back() >= from;
  const auto next = std::ranges::lower_bound(found, from);
  return next != found.end() && *next <= to;
}

// A wait is logged before it ends, so it takes effect at the time of the waiter's next event.
void Ordering::findAcquisitions(std::span<const Time> block) {
  struct WarpState {
    std::array<std::uint32_t, WarpSize> instructions{};
    std::array<unsigned, WarpSize> barriers{};
    std::array<Time, WarpSize> ofWarp{};
    Time ofBlock = 0;
    Time ofDevice = 0;
    /// The lanes whose last event was a warp's barrier, and those whose last was a poll or a wait.
    unsigned meeting = 0;
    unsigned polling = 0;
    Deed last = Deed::Read;
  };
  std::map<unsigned, WarpState> warps;
  Time ofDevice = 0; // What the warps have brought to their barriers.
  for (const Time time : block) {
    const Event &event = log_.events[time];
    WarpState &warp = warps[event.thread / WarpSize];
    const unsigned lanes = lanesOf(event);
    if (warp.last == Deed::Barrier || warp.last == Deed::NamedBarrier)
      warp.ofDevice = std::max(warp.ofDevice, ofDevice);
    if (warp.last == Deed::NamedBarrier)
      warp.ofBlock = time;
    if (warp.polling != 0)
      warp.ofBlock = warp.ofDevice = time;
    if (event.deed > Deed::Update && event.deed != Deed::WarpBarrier)
      ofDevice = std::max(ofDevice, warp.ofDevice);

    Times &times = times_[time];
    forEachLane(lanes, [&](unsigned lane) {
      if ((warp.meeting >> lane & 1) != 0)
        warp.ofWarp[lane] = time;
      warp.barriers[lane] += event.deed == Deed::Barrier ? 1 : 0;
      times.barriers = warp.barriers[lane];
      times.acquired = {warp.ofWarp[lane], warp.ofBlock, warp.ofDevice};
      for (const unsigned fence : {trait::BlockFence, trait::DeviceFence})
        if (assumesFences_ || passes(fence, warp.instructions[lane], event.instruction))
          times.fences |= fence;
      warp.instructions[lane] = event.instruction;
    });
    const bool polls = event.deed == Deed::Wait ||
                       (log_.isStrong(event) && event.deed != Deed::Write && !event.isShared);
    warp.polling = polls ? warp.polling | lanes : warp.polling & ~lanes;
    warp.meeting = event.deed == Deed::WarpBarrier ? warp.meeting | lanes : warp.meeting & ~lanes;
    warp.last = event.deed;
  }
}

void Ordering::findReleases(std::span<const Time> block) {
  struct WarpState {
    WarpState() { ofWarp.fill(Never); }
    std::array<Time, WarpSize> ofWarp{};
    Time ofBlock = Never;
    Outlook ahead;
  };
  std::map<unsigned, WarpState> warps;
  Outlook ofAll;
  Outlook afterBarrier;
  unsigned barrier = ~0U;
  for (const Time time : std::views::reverse(block)) {
    const Event &event = log_.events[time];
    WarpState &warp = warps[event.thread / WarpSize];
    Times &times = times_[time];
    times.released = {warp.ofWarp[event.thread % WarpSize], warp.ofBlock, warp.ahead.fencedSignal};
    switch (event.deed) {
    case Deed::Barrier:
      if (std::exchange(barrier, times.barriers) != times.barriers) // It is the last to come.
        afterBarrier = ofAll;
      warp.ahead.join(afterBarrier);
      break;
    case Deed::Arrive:
      warp.ahead.fencedSignal = time; // The barrier may be another block's, in a cluster.
      [[fallthrough]];
    case Deed::NamedBarrier:
      warp.ofBlock = time;
      warp.ahead.join(ofAll);
      break;
    case Deed::WarpBarrier:
      forEachLane(lanesOf(event), [&](unsigned lane) { warp.ofWarp[lane] = time; });
      break;
    default:
      if (log_.isStrong(event) && event.deed != Deed::Read && !event.isShared)
        warp.ahead.signal = time;
    }
    if (times.fences != 0 && warp.ahead.signal != Never) { // Another warp may pass it on.
      lower(warp.ofBlock, warp.ahead.signal);
      lower(warp.ahead.fencedSignal, ofAll.fencedSignal);
    }
    if ((times.fences & trait::DeviceFence) != 0)
      lower(warp.ahead.fencedSignal, warp.ahead.signal);
    ofAll.join(warp.ahead);
  }
}

void Ordering::findHandOvers(std::span<const Time> block) {
  const bool hasFences = assumesFences_ || !instructions_.at(trait::DeviceFence).empty();
  bool hasPolled = hasArrivals_;
  for (const Time time : block) {
    const Event &event = log_.events[time];
    times_[time].acquired[Device] = hasPolled ? time : 0;
    hasPolled |= log_.isStrong(event) && event.deed != Deed::Write;
  }
  Time signal = Never;
  for (const Time time : std::views::reverse(block)) {
    const Event &event = log_.events[time];
    times_[time].released[Device] = hasArrivals_ ? time : signal;
    if (hasFences && log_.isStrong(event) && event.deed != Deed::Read)
      signal = time;
  }
}

const Ordering::Times &Ordering::timesOf(Time time) {
  if (!isKnown_[time]) {
    const std::vector<Time> block = std::move(pending_.at(log_.events[time].block));
    findAcquisitions(block);
    findReleases(block);
    if (log_.refusal != Never && !log_.events[time].isSampled)
      findHandOvers(block);
    for (const Time each : block)
      isKnown_[each] = true;
  }
  return times_[time];
}

bool Ordering::precedes(Time first, Time second) {
  const Event &one = log_.events[first];
  const Event &other = log_.events[second];
  if (one.block == other.block && !one.isSampled && second >= log_.refusal)
    return true;
  const Times &before = timesOf(first);
  const Times &after = timesOf(second);
  const auto isOrderedIn = [&](Scope scope) {
    return before.released[scope] < after.acquired[scope];
  };
  if (one.block != other.block)
    return isOrderedIn(Device);
  if (before.barriers < after.barriers || isOrderedIn(Block))
    return true;
  return one.thread / WarpSize == other.thread / WarpSize &&
         (isOrderedIn(Warp) || (one.instruction != other.instruction &&
                                passes(trait::Collective, one.instruction, other.instruction)));
}

} // namespace mneme::replay
