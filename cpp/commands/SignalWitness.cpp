// Tells `mneme record` whether a signal that it got was sent to others too. It is started with all
// signals blocked. For each signal's number on stdin, it writes the pid that sent it that signal,
// or -1. See python/mneme/recording/signals.py.
#include <csignal>
#include <unistd.h>

int main() {
  // A scheduler signals the processes of a job one after the other.
  constexpr timespec Patience{.tv_sec = 0, .tv_nsec = 100'000'000};
  for (unsigned char number = 0; ::read(STDIN_FILENO, &number, 1) == 1;) {
    sigset_t wanted;
    ::sigemptyset(&wanted);
    ::sigaddset(&wanted, number);
    siginfo_t received{};
    const int sender = ::sigtimedwait(&wanted, &received, &Patience) < 0 ? -1 : received.si_pid;
    if (::write(STDOUT_FILENO, &sender, sizeof sender) < 0)
      return 1;
  }
  return 0;
}
