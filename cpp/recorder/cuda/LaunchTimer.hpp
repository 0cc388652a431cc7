#pragma once

#include "recorder/cuda/Driver.hpp"

#include <array>
#include <chrono>
#include <optional>

namespace mneme::recorder::cuda {

/// Times the captured launches of one context, with an event on each side.
///
/// A kernel of ours keeps the stream busy while the launch is queued, so that the CPU's work is not
/// between the events. A launch gets no time if queueing took longer than that, or if a call fails.
class LaunchTimer {
public:
  /// \param delayKernel mnemeDelay of ScanKernel.cu.
  void start(const Driver &driver, CUfunction delayKernel, CUstream stream);
  void stop(const Driver &driver);
  /// Call it when the stream is idle.
  std::optional<std::chrono::nanoseconds> take(const Driver &driver);

private:
  std::array<CUevent, 2> events_{};
  CUstream stream_ = nullptr;
  std::optional<std::chrono::steady_clock::time_point> started_;
  bool hasTime_ = false;
};

} // namespace mneme::recorder::cuda
