/// \file
/// Which events of a log are ordered by the kernel's own synchronisation.
///
/// Barriers of a whole block are counted, and so are exact. For all else it works out two times for
/// each event, in each scope: when its thread next *releases* what it has done, and when it last
/// *acquired* what others had done. One event precedes another if it was released before the other
/// had acquired. That does not ask whether both used the same flag, so it may see an order where
/// there is none. It never misses one for want of a link that the log has left out.
#pragma once

#include "replay/AccessLog.hpp"

#include <array>
#include <span>
#include <unordered_map>
#include <vector>

namespace mneme::replay {

/// An index into the log.
using Time = std::uint32_t;
constexpr Time Never = ~Time{0};

struct AccessLog {
  std::span<const Event> events;
  /// By instruction.
  std::span<const std::uint8_t> traits;
  /// From then on, the blocks outside the sample have logged no barriers.
  Time refusal = Never;

  [[nodiscard]] bool has(const Event &event, unsigned trait) const {
    return (traits[event.instruction] & trait) != 0;
  }
  [[nodiscard]] bool isStrong(const Event &event) const {
    return event.deed == Deed::Update ||
           (event.deed < Deed::Update && !event.isShared && has(event, trait::Strong));
  }
};

class Ordering {
public:
  /// If it `assumesFences`, it takes the code to have a fence before each signal.
  Ordering(const AccessLog &log, bool assumesFences);

  /// For two accesses of different threads, of which the first was logged earlier.
  bool precedes(Time first, Time second);

private:
  enum Scope : std::uint8_t { Warp, Block, Device, ScopeCount };
  struct Times {
    /// How many barriers of its block the thread has come to.
    unsigned barriers = 0;
    /// The fences since the thread's last event, as traits.
    unsigned fences = 0;
    std::array<Time, ScopeCount> released{Never, Never, Never};
    std::array<Time, ScopeCount> acquired{};
  };

  /// Whether the code from one instruction to another has the trait. If the second comes first,
  /// the way leads through a loop.
  [[nodiscard]] bool passes(unsigned trait, std::uint32_t from, std::uint32_t to) const;
  void findAcquisitions(std::span<const Time> block);
  void findReleases(std::span<const Time> block);
  /// For a block whose barriers are not all known. It counts as one thread.
  void findHandOvers(std::span<const Time> block);
  const Times &timesOf(Time time);

  AccessLog log_;
  bool assumesFences_;
  bool hasArrivals_ = false;
  /// For each trait that `passes` takes, the instructions that have it.
  std::unordered_map<unsigned, std::vector<std::uint32_t>> instructions_;
  /// The events of each block whose times are not worked out yet. Most never need to be.
  std::unordered_map<std::uint32_t, std::vector<Time>> pending_;
  std::vector<Times> times_;
  std::vector<bool> isKnown_;
};

} // namespace mneme::replay
