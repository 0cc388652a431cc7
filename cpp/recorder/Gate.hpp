#pragma once

#include <atomic>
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
    while ((state_.fetch_add(1) & Closed) != 0) {
      leave();
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [this] { return (state_ & Closed) == 0; });
    }
  }

  void leave() {
    if (state_.fetch_sub(1) == Closed + 1) {
      const std::scoped_lock lock(mutex_);
      changed_.notify_all();
    }
  }

  /// Waits for other captures, then for the calls inside. A call may be waiting for the very launch
  /// that is held up here, so after `patience` this reopens the gate and returns false.
  [[nodiscard]] bool close(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return (state_ & Closed) == 0; });
    state_ |= Closed;
    if (changed_.wait_for(lock, patience, [this] { return state_ == Closed; }))
      return true;
    lock.unlock();
    open();
    return false;
  }

  void open() {
    const std::scoped_lock lock(mutex_);
    state_ &= ~Closed;
    changed_.notify_all();
  }

private:
  static constexpr unsigned Closed = 1U << 31;

  /// The number of calls inside, plus Closed. Every launch passes, so an open gate takes no lock.
  std::atomic<unsigned> state_{0};
  std::mutex mutex_; ///< Held to change Closed, and to wait.
  std::condition_variable changed_;
};

struct OpenGate {
  void operator()(Gate *gate) const { gate->open(); }
};
/// Reopens a closed gate when it is destroyed.
using ClosedGate = std::unique_ptr<Gate, OpenGate>;

} // namespace mneme::recorder
