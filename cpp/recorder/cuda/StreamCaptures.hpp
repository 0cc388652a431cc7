#pragma once

#include "recorder/cuda/Driver.hpp"

#include <atomic>
#include <mutex>
#include <set>
#include <shared_mutex>

namespace mneme::recorder::cuda {

/// Knows whether any stream is being captured, since a synchronise would then invalidate that
/// capture. Any thread may use it.
///
/// It counts the calls that begin and end a capture. A CUPTI that is older than the driver does not
/// show all of those, so before a synchronise the streams themselves are asked too.
class StreamCaptures {
public:
  explicit StreamCaptures(const Driver &driver) : driver_(&driver) {}

  /// These two enclose the call that begins a capture. The first waits for holdOffNew()'s holders.
  void beginning() { newOnes_.lock(); }
  void began(bool hasSucceeded) {
    seen_ += hasSucceeded ? 1 : 0;
    newOnes_.unlock();
  }
  [[nodiscard]] auto holdOffNew() { return std::shared_lock(newOnes_); }
  void ended() { --seen_; }
  [[nodiscard]] bool areSeen() const { return seen_ > 0; }
  /// It asks the driver only while some capture has been seen, so that every launch can call it.
  [[nodiscard]] bool isSeenIn(CUstream stream) const { return areSeen() && isCapturing(stream); }

  void streamCreated(CUstream stream);
  void streamDestroyed(CUstream stream);
  /// A context takes its streams with it, and a stream that is gone must never be asked.
  void forgetStreams();
  /// Call it with the gate closed, so that no stream is destroyed meanwhile.
  [[nodiscard]] bool areInAnyStream() const;

private:
  [[nodiscard]] bool isCapturing(CUstream stream) const;

  const Driver *driver_;
  std::atomic<int> seen_{0};
  std::shared_mutex newOnes_;
  mutable std::mutex mutex_; ///< Guards streams_.
  std::set<CUstream> streams_;
};

} // namespace mneme::recorder::cuda
