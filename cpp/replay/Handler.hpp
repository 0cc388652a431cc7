#pragma once

#include <csignal>

namespace mneme::replay {

/// Handles a signal for as long as it lives.
class Handler {
public:
  Handler(int signal, void (*handle)(int, siginfo_t *, void *)) : signal_(signal) {
    struct sigaction action{};
    action.sa_sigaction = handle;
    action.sa_flags = SA_SIGINFO;
    ::sigaction(signal, &action, &earlier_);
  }
  Handler(const Handler &) = delete;
  Handler &operator=(const Handler &) = delete;
  ~Handler() { ::sigaction(signal_, &earlier_, nullptr); }

private:
  int signal_;
  struct sigaction earlier_{};
};

} // namespace mneme::replay
