#pragma once

#include <cerrno>
#include <fcntl.h>
#include <string>
#include <system_error>
#include <unistd.h>
#include <utility>

namespace mneme {

[[noreturn]] inline void throwErrno(const std::string &action) {
  throw std::system_error(errno, std::generic_category(), action);
}

/// Network file systems report a full disk only here.
inline void closeWritten(int descriptor, const std::string &path) {
  if (::close(descriptor) != 0 && errno != EINTR)
    throwErrno("cannot write " + path);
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
  ~FileDescriptor() {
    if (value_ >= 0)
      ::close(value_);
  }

  void closeAfterWriting(const std::string &path) { closeWritten(std::exchange(value_, -1), path); }
  [[nodiscard]] int get() const { return value_; }

private:
  int value_;
};

/// Waits until the file or directory is on the disk.
inline void syncToDisk(const std::string &path) {
  const FileDescriptor file(path, O_RDONLY);
  if (::fsync(file.get()) != 0 && errno != EINVAL)
    throwErrno("cannot sync " + path);
}

} // namespace mneme
