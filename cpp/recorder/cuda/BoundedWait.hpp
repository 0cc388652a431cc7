#pragma once

#include "recorder/cuda/Driver.hpp"

#include <chrono>
#include <future>
#include <map>
#include <mutex>
#include <vector>

namespace mneme::recorder::cuda {

/// Waits until the application's contexts are idle, but not for ever: a running kernel may be
/// waiting for a launch that the waiting thread has yet to make.
///
/// The driver has no synchronise with a timeout, so a thread of ours makes the call for each
/// context. An event would do without threads, but its wait would sit in a hardware queue, ahead of
/// that later launch.
class BoundedWait {
public:
  BoundedWait(const Driver &driver, std::chrono::milliseconds timeout)
      : driver_(&driver), timeout_(timeout) {}

  /// Any thread may call these two.
  void contextCreated(CUcontext context);
  void contextDestroyed(CUcontext context);

  /// Also waits for the other contexts, since their work may write memory that `current` sees.
  /// With the gate closed.
  /// \throws StillRunning, or std::runtime_error for an error of `current`.
  void wait(CUcontext current);

private:
  [[nodiscard]] std::future<CUresult> start(CUcontext context) const;
  void finishPending(std::chrono::milliseconds patience);

  const Driver *driver_;
  std::chrono::milliseconds timeout_;
  /// The synchronising calls that have not returned. After a timeout, the next wait goes on waiting
  /// for them.
  std::map<CUcontext, std::future<CUresult>> pending_;
  std::mutex mutex_; ///< Guards contexts_.
  std::vector<CUcontext> contexts_;
};

} // namespace mneme::recorder::cuda
