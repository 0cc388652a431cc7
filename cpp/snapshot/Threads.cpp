#include "snapshot/Threads.hpp"

#include <algorithm>
#include <atomic>
#include <sched.h>

namespace mneme {

unsigned usableThreads() {
  cpu_set_t cpus;
  if (::sched_getaffinity(0, sizeof cpus, &cpus) != 0) // There are more than the set can hold.
    return MostThreads;
  return std::min(static_cast<unsigned>(CPU_COUNT(&cpus)), MostThreads);
}

ThreadGroup::ThreadGroup(unsigned count, const std::function<void(unsigned)> &work) {
  if (count == 0)
    return;
  const SignalsBlocked blocked;
  try {
    for (unsigned lane = 0; lane < count; ++lane)
      threads_.emplace_back([this, work, lane] {
        try {
          work(lane);
        } catch (...) {
          const std::scoped_lock lock(mutex_);
          if (!failure_)
            failure_ = std::current_exception();
        }
      });
  } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): size() tells.
  }
}

void ThreadGroup::join() {
  threads_.clear();
  if (failure_)
    std::rethrow_exception(failure_);
}

void startDetached(const std::function<void()> &work) {
  const SignalsBlocked blocked;
  std::thread(work).detach();
}

void forEachInParallel(std::size_t count, std::size_t grain,
                       const std::function<void(std::size_t)> &work) {
  std::atomic<std::size_t> next{0};
  const auto takeTurns = [&](unsigned /*lane*/) {
    for (std::size_t first = 0; (first = next.fetch_add(grain)) < count;)
      for (std::size_t index = first; index < std::min(first + grain, count); ++index)
        work(index);
  };
  const auto threads = std::clamp<std::size_t>(count / grain, 1, usableThreads());
  ThreadGroup helpers(static_cast<unsigned>(threads - 1), takeTurns);
  takeTurns(0);
  helpers.join();
}

} // namespace mneme
