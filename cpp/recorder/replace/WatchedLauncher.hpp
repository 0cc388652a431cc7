#pragma once

#include "launcher/Launcher.hpp"
#include "recorder/Config.hpp"
#include "recorder/replace/Case.hpp"

#include <pthread.h>

namespace mneme::recorder {

/// A launcher inside the program. A thread watches it, and cuts a call short that hangs.
class WatchedLauncher {
public:
  /// It must never be destroyed. \throws std::exception
  WatchedLauncher(const Case &verified, const Config &config);

  /// Hold `turn` for it. Replay has shown nothing of calls that overlap.
  [[nodiscard]] std::optional<Launcher::Failure> call(const void *const *arguments, void *stream);
  /// The time between these two does not count as hanging, since the device may have much to do.
  void startWaiting() { ++steps_; }
  void stopWaiting() { ++steps_; }
  [[nodiscard]] std::uint64_t bias() const { return launcher_.bias(); }

  std::mutex turn;

private:
  [[noreturn]] void watch(std::chrono::milliseconds patience);

  Launcher launcher_;
  /// It is odd while the launcher's own code runs.
  std::atomic<std::uint64_t> steps_{0};
  std::atomic<pthread_t> caller_{};
  /// Set once a call has been cut short, after which there is no other.
  std::optional<Launcher::Failure> spoilt_;
};

} // namespace mneme::recorder
