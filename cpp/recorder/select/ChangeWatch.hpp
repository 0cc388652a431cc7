#pragma once

#include "recorder/Vendor.hpp"

#include <atomic>
#include <mutex>
#include <set>

namespace mneme::recorder {

/// What was not the same in all launches of a kernel, and so must not become a constant.
struct Changes {
  /// The positions of arguments of up to eight bytes. Larger ones are not watched.
  std::set<std::size_t> arguments;
  /// The grid or the block.
  bool shape = false;
};

/// Compares each launch of one kernel with its first. Any thread may use it.
class ChangeWatch {
public:
  void note(const Launch &launch) noexcept;
  [[nodiscard]] Changes changes() const;

private:
  struct Scalar {
    Parameter parameter{};
    std::uint64_t value = 0;
    std::atomic<bool> hasChanged{false};
  };

  void noteFirst(const Launch &launch);

  // Every launch comes by, so only the first takes the lock. It sets up the rest.
  std::mutex mutex_;
  std::atomic<bool> hasFirst_{false};
  LaunchShape firstShape_{};
  std::vector<Scalar> scalars_;
  std::atomic<bool> shapeHasChanged_{false};
};

} // namespace mneme::recorder
