#pragma once

#include "recorder/Vendor.hpp"
#include "recorder/cuda/Driver.hpp"

#include <atomic>
#include <map>
#include <mutex>

namespace mneme::recorder::cuda {

/// Reads the globals that decide whether a launch is replaced. Any thread may use it.
///
/// A read waits for the launch's stream. No kernel can write a `__constant__` variable, so that is
/// read again only after the program has submitted work other than a launch.
class GlobalReader {
public:
  GlobalReader(const Driver &driver, std::chrono::milliseconds timeout)
      : driver_(&driver), timeout_(timeout) {}

  /// What a kernel would find there that is launched in the stream now.
  /// \throws std::runtime_error
  std::string read(CUmodule module, const WatchedGlobal &global, CUstream stream);
  void constantsMayHaveChanged() { changes_.fetch_add(1, std::memory_order_release); }

private:
  struct Known {
    std::uint64_t changes;
    std::string contents;
  };

  void waitFor(CUstream stream);

  const Driver *driver_;
  std::chrono::milliseconds timeout_;
  std::atomic<bool> hasTimedOut_{false};
  std::atomic<std::uint64_t> changes_{0};
  std::mutex mutex_; ///< Guards constants_.
  std::map<std::pair<CUmodule, const WatchedGlobal *>, Known> constants_;
};

} // namespace mneme::recorder::cuda
