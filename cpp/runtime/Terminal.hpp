#pragma once

#include "snapshot/FileDescriptor.hpp"
#include "snapshot/Threads.hpp"

#include <array>
#include <string_view>
#include <sys/uio.h>

namespace mneme::runtime {

/// Prints a warning that cannot reach `mneme record`, if stderr is a terminal.
///
/// Descriptor 2 itself is never written. It may be a full or broken pipe, or one of the program's
/// own files.
inline void warnOnTerminal(std::string_view what, std::string_view why) noexcept {
  if (::isatty(STDERR_FILENO) == 0)
    return;
  const int terminal = openPrivately("/dev/tty", O_WRONLY | O_NONBLOCK | O_NOCTTY);
  if (terminal < 0)
    return;
  const auto part = [](std::string_view text) {
    return iovec{.iov_base = const_cast<char *>(text.data()), .iov_len = text.size()};
  };
  const std::array parts{part("mneme: warning: "), part(what), part(": "), part(why), part("\n")};
  const SignalsBlocked blocked; // SIGTTOU would stop a job in the background.
  [[maybe_unused]] const ssize_t written = ::writev(terminal, parts.data(), parts.size());
  ::close(terminal);
}

} // namespace mneme::runtime
