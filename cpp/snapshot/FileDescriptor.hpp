#pragma once

#include <cerrno>
#include <fcntl.h>
#include <filesystem>
#include <string>
#include <sys/stat.h>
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

/// Opens a file that programs which the process executes do not inherit, or returns -1. The
/// descriptor is above 2, so that a program that has closed stdout does not print into the file.
/// As with a core dump, only its owner may read a new file.
inline int openPrivately(const std::string &path, int flags) {
  const int lowest = ::open(path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (lowest < 0 || lowest > STDERR_FILENO)
    return lowest;
  const int moved = ::fcntl(lowest, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  ::close(lowest);
  return moved;
}

/// Also creates the missing parents. Only their owner may enter the new directories.
inline void createPrivateDirectories(const std::filesystem::path &path) {
  if (path.empty() || std::filesystem::is_directory(path))
    return;
  createPrivateDirectories(path.parent_path());
  if (::mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST)
    throwErrno("cannot create " + path.string());
}

/// Owns a file that openPrivately() has opened.
class FileDescriptor {
public:
  FileDescriptor(const std::string &path, int flags) : value_(openPrivately(path, flags)) {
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
