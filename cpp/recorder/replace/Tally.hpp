#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace mneme::recorder {

/// Counts the launches of one kernel that has a replacement. Any thread may use it.
class Tally {
public:
  using Counter = std::atomic<std::uint64_t>;

  /// The counter of the launches that run the original for this reason. It never moves.
  Counter &leftAlone(std::string_view reason) {
    const std::scoped_lock lock(mutex_);
    return leftAlone_[std::string(reason)];
  }

  [[nodiscard]] std::map<std::string, std::uint64_t> reasons() const {
    const std::scoped_lock lock(mutex_);
    std::map<std::string, std::uint64_t> counts;
    for (const auto &[reason, count] : leftAlone_)
      if (count != 0)
        counts[reason] = count;
    return counts;
  }

  /// Notes the scalars of a replaced launch. Returns whether it is worth a capture: it has one of
  /// the first `few` sets of scalars, or one of the first `few` values of any one scalar.
  bool noteScalars(const std::vector<std::uint64_t> &scalars, std::uint64_t few) {
    const std::scoped_lock lock(mutex_);
    const bool hasRoom = sets_.size() < std::max(few, MostCountedSets);
    bool isWorthIt = hasRoom && sets_.insert(scalars).second && sets_.size() <= few;
    for (std::size_t at = 0; at < scalars.size(); ++at) {
      std::set<std::uint64_t> &known = values_[{scalars.front(), at}];
      isWorthIt |= known.size() < few && known.insert(scalars[at]).second;
    }
    return isWorthIt;
  }

  /// How many sets it was given, up to a limit.
  [[nodiscard]] std::size_t scalarSets() const {
    const std::scoped_lock lock(mutex_);
    return sets_.size();
  }

  Counter replaced{0};
  /// The launches whose replacement has failed when it was too late for the original.
  Counter broken{0};
  /// The replaced chains that had come no faster than the device could have run them.
  Counter boundByLaunches{0};
  /// The runs of work that had a chain's first two steps, and went on otherwise.
  Counter leftMidway{0};
  /// The number of the next replaced launch that is to be sampled.
  Counter nextSample{0};

private:
  static constexpr std::uint64_t MostCountedSets = 10'000;

  mutable std::mutex mutex_;
  std::map<std::string, Counter> leftAlone_;
  std::set<std::vector<std::uint64_t>> sets_;
  /// By the number of the case and that of the scalar.
  std::map<std::array<std::uint64_t, 2>, std::set<std::uint64_t>> values_;
};

} // namespace mneme::recorder
