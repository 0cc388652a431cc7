#pragma once

#include <cerrno>
#include <fcntl.h>
#include <string>
#include <system_error>
#include <unistd.h>

namespace mneme {

[[noreturn]] inline void throwErrno(const std::string &action) {
  throw std::system_error(errno, std::generic_category(), action);
}

/// Owns an open file, which programs that the process executes do not inherit.
class FileDescriptor {
public:
  FileDescriptor(const std::string &path, int flags)
      : value_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    if (value_ < 0)
      throwErrno("cannot open " + path);
  }
  FileDescriptor(const FileDescriptor &) = delete;
  FileDescriptor &operator=(const FileDescriptor &) = delete;
  ~FileDescriptor() { ::close(value_); }

  [[nodiscard]] int get() const { return value_; }

private:
  int value_;
};

} // namespace mneme
