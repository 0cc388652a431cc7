#include "recorder/replace/WatchedLauncher.hpp"

#include <csignal>
#include <thread>

namespace mneme::recorder {
namespace {

constexpr int Glances = 10;

void onHang(int /*signal*/) { Launcher::cutShort("did not return within --launcher-timeout"); }

} // namespace

WatchedLauncher::WatchedLauncher(const Case &verified, const Config &config)
    : launcher_(std::string(SnapshotInput::open(verified.file).rest()), config.runDirectory,
                verified.symbol, verified.invoker) {
  // The new thread inherits the mask, and so takes none of the program's signals.
  sigset_t all;
  sigset_t programs;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &programs);
  const std::shared_ptr<void> restore(
      nullptr, [&](void *) { ::pthread_sigmask(SIG_SETMASK, &programs, nullptr); });
  std::thread(&WatchedLauncher::watch, this, config.launcherTimeout).detach();
}

// It counts glances and not the clock's time, so that a job may be suspended. It takes a signal
// from the program only when that would otherwise hang for ever.
void WatchedLauncher::watch(std::chrono::milliseconds patience) {
  std::uint64_t last = 0;
  for (int glances = 0;;) {
    std::this_thread::sleep_for(std::max(patience / Glances, std::chrono::milliseconds{1}));
    const std::uint64_t steps = steps_;
    glances = steps == std::exchange(last, steps) && steps % 2 == 1 ? glances + 1 : 0;
    if (glances == Glances) {
      struct sigaction action{};
      action.sa_handler = onHang;
      action.sa_flags = SA_NODEFER | SA_RESTART;
      ::sigaction(SIGRTMAX, &action, nullptr);
      ::pthread_kill(caller_, SIGRTMAX);
    }
  }
}

std::optional<Launcher::Failure> WatchedLauncher::call(const void *const *arguments, void *stream) {
  if (spoilt_)
    return spoilt_;
  caller_ = ::pthread_self();
  ++steps_;
  std::optional<Launcher::Failure> failure = launcher_.call(arguments, stream);
  steps_ += steps_ % 2;
  if (failure && failure->wasCutShort)
    spoilt_ = {.deed = failure->deed + " in an earlier call"};
  return failure;
}

} // namespace mneme::recorder
