// Tells `mneme record` which signals are sent to others than itself. It is started with all signals
// blocked, and writes the number and the sender of each that it gets, as two ints. See
// python/mneme/recording/signals.py.
#include <array>
#include <csignal>
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

int main() {
  sigset_t all;
  ::sigfillset(&all);
  const int signals = ::signalfd(-1, &all, 0);
  std::array<pollfd, 2> awaited{{{.fd = signals, .events = POLLIN, .revents = 0},
                                 {.fd = STDIN_FILENO, .events = POLLIN, .revents = 0}}};
  // It ends when stdin does, which is when `mneme record` has ended.
  while (signals >= 0 && awaited[1].revents == 0) {
    signalfd_siginfo received{};
    if (::poll(awaited.data(), awaited.size(), -1) <= 0 || awaited[0].revents == 0 ||
        ::read(signals, &received, sizeof received) <= 0)
      continue;
    const std::array report{received.ssi_signo, received.ssi_pid};
    if (::write(STDOUT_FILENO, report.data(), sizeof report) < 0)
      return 1;
  }
  return 0;
}
