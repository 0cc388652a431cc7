/// \file
/// Threads that are fit to start inside someone else's program: they take none of its signals, and
/// there is no pool for a fork to lose.
#pragma once

#include <csignal>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace mneme {

/// More threads gain nothing, since the page cache and the memory bus are the limit.
constexpr unsigned MostThreads = 16;

/// The CPUs that this process may use, up to MostThreads.
unsigned usableThreads();

/// Blocks all signals in the calling thread, and so in the threads that it starts meanwhile.
class SignalsBlocked {
public:
  SignalsBlocked() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked &) = delete;
  SignalsBlocked &operator=(const SignalsBlocked &) = delete;
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
  sigset_t before_{};
};

class ThreadGroup {
public:
  /// Runs `work(lane)` on up to `count` threads, as many as the system allows.
  ThreadGroup(unsigned count, const std::function<void(unsigned lane)> &work);

  [[nodiscard]] std::size_t size() const { return threads_.size(); }
  /// Waits for all, and throws what the first to fail threw.
  void join();

private:
  std::mutex mutex_; ///< Guards failure_.
  std::exception_ptr failure_;
  std::vector<std::jthread> threads_;
};

/// For work that may never end. It must own all that it uses, and not throw.
/// \throws std::system_error if no thread can be started.
void startDetached(const std::function<void()> &work);

/// Calls `work` for each index below `count`, in threads that have at least `grain` indices each.
void forEachInParallel(std::size_t count, std::size_t grain,
                       const std::function<void(std::size_t index)> &work);

} // namespace mneme
