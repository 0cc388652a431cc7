#include "recorder/cuda/LaunchTimer.hpp"

#include <utility>

namespace mneme::recorder::cuda {
namespace {

constexpr std::chrono::nanoseconds Delay = std::chrono::microseconds(500);

} // namespace

void LaunchTimer::start(const Driver &driver, CUfunction delayKernel, CUstream stream) {
  started_.reset();
  hasTime_ = false;
  for (CUevent &event : events_)
    if (event == nullptr && driver.cuEventCreate(&event, CU_EVENT_DEFAULT) != CUDA_SUCCESS)
      return;
  std::uint64_t nanoseconds = Delay.count();
  void *parameter = &nanoseconds;
  const auto now = std::chrono::steady_clock::now();
  stream_ = stream;
  if (driver.cuLaunchKernel(delayKernel, 1, 1, 1, 1, 1, 1, 0, stream, &parameter, nullptr) ==
          CUDA_SUCCESS &&
      driver.cuEventRecord(events_[0], stream) == CUDA_SUCCESS)
    started_ = now;
}

void LaunchTimer::stop(const Driver &driver) {
  const auto started = std::exchange(started_, std::nullopt);
  hasTime_ = started && driver.cuEventRecord(events_[1], stream_) == CUDA_SUCCESS &&
             std::chrono::steady_clock::now() - *started < Delay;
}

std::optional<std::chrono::nanoseconds> LaunchTimer::take(const Driver &driver) {
  float milliseconds = 0;
  if (!std::exchange(hasTime_, false) ||
      driver.cuEventElapsedTime(&milliseconds, events_[0], events_[1]) != CUDA_SUCCESS)
    return std::nullopt;
  return std::chrono::round<std::chrono::nanoseconds>(
      std::chrono::duration<double, std::milli>(milliseconds));
}

} // namespace mneme::recorder::cuda
