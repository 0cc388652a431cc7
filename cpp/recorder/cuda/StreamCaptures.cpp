#include "recorder/cuda/StreamCaptures.hpp"

#include <algorithm>

namespace mneme::recorder::cuda {

bool StreamCaptures::isCapturing(CUstream stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver_->cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void StreamCaptures::streamCreated(CUstream stream) {
  const std::scoped_lock lock(mutex_);
  streams_.insert(stream);
}

void StreamCaptures::streamDestroyed(CUstream stream) {
  const std::scoped_lock lock(mutex_);
  streams_.erase(stream);
}

void StreamCaptures::forgetStreams() {
  const std::scoped_lock lock(mutex_);
  streams_.clear();
}

bool StreamCaptures::areInAnyStream() const {
  // This answer covers the streams that wait for the legacy one, such as each thread's own.
  if (CUstreamCaptureStatus status{};
      driver_->cuStreamIsCapturing(CU_STREAM_LEGACY, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
    return true;
  std::unique_lock lock(mutex_);
  const std::vector<CUstream> streams(streams_.begin(), streams_.end());
  lock.unlock();
  return std::ranges::any_of(streams, [this](CUstream each) { return isCapturing(each); });
}

} // namespace mneme::recorder::cuda
