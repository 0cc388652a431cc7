#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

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

  Counter replaced{0};
  /// The number of the next replaced launch that is to be sampled.
  Counter nextSample{0};

private:
  mutable std::mutex mutex_;
  std::map<std::string, Counter> leftAlone_;
};

} // namespace mneme::recorder
