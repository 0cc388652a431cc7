#pragma once

#include "recorder/Vendor.hpp"

#include <atomic>
#include <mutex>

namespace mneme::recorder {

/// Tells launches of one kernel apart by those bytes of their arguments that are not pointers. Any
/// thread may use it.
///
/// The recorder knows no types. So each aligned word counts as a scalar until it has once held an
/// address, in any launch.
class ScalarArguments {
public:
  /// Launches with equal scalars get the same number, which is never 0.
  std::uint64_t fingerprint(const Launch &launch, AllocationTable &allocations) noexcept;

private:
  struct Word {
    std::atomic<bool> isPointer{false};
    /// The last value that looked like an address, and was none.
    std::atomic<std::uint64_t> lookalike{0};

    /// What of the value counts as a scalar. For a pointer that is 0, as it is for a null one.
    std::uint64_t scalarIn(std::uint64_t value, AllocationTable &allocations);
  };

  void noteParameters(const Launch &launch);

  // Every launch comes by, so only the first takes the lock. It sets up the rest.
  std::mutex mutex_;
  std::atomic<bool> hasParameters_{false};
  std::vector<Parameter> parameters_;
  std::vector<Word> words_;
};

} // namespace mneme::recorder
