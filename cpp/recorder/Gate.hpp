#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

namespace mneme::recorder {

/// Launches, copies, memsets and frees pass the gate together; a capture closes it and is alone.
/// Unlike std::shared_mutex it favours the capture, which busy threads would otherwise starve.
class Gate {
public:
  void enter() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !closed_; });
    ++inside_;
  }

  void leave() {
    const std::scoped_lock lock(mutex_);
    if (--inside_ == 0 && closed_)
      changed_.notify_all();
  }

  /// Waits for other captures, then for the calls inside. A call may be waiting for the very launch
  /// that is held up here, so after `patience` this reopens the gate and returns false.
  [[nodiscard]] bool close(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !closed_; });
    closed_ = true;
    if (changed_.wait_for(lock, patience, [this] { return inside_ == 0; }))
      return true;
    closed_ = false;
    changed_.notify_all();
    return false;
  }

  void open() {
    const std::scoped_lock lock(mutex_);
    closed_ = false;
    changed_.notify_all();
  }

private:
  std::mutex mutex_;
  std::condition_variable changed_;
  unsigned inside_ = 0;
  bool closed_ = false;
};

struct OpenGate {
  void operator()(Gate *gate) const { gate->open(); }
};
/// Reopens a closed gate when it is destroyed.
using ClosedGate = std::unique_ptr<Gate, OpenGate>;

} // namespace mneme::recorder
