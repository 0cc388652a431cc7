#pragma once

#include <mutex>
#include <pthread.h>

namespace mneme::runtime {

/// The process's one T, which has a member `mutex`. It is never destroyed, since applications
/// launch and free from static destructors. A forked child gets it whole and unlocked.
template <class T> T &processWide() {
  static T *instance = nullptr;
  static std::once_flag created;
  std::call_once(created, [] {
    instance = new T;
    const auto unlock = [] { instance->mutex.unlock(); };
    ::pthread_atfork([] { instance->mutex.lock(); }, unlock, unlock);
  });
  return *instance;
}

} // namespace mneme::runtime
