#pragma once

#include "recorder/Vendor.hpp"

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
    Parameter parameter;
    std::uint64_t value;
  };

  mutable std::mutex mutex_; ///< Guards the rest.
  std::optional<LaunchShape> firstShape_;
  /// Those that have not changed yet.
  std::vector<Scalar> steady_;
  Changes changes_;
};

} // namespace mneme::recorder
