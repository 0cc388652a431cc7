#include "mneme/MnemeSnapshotStream.hpp"
#include "snapshot/FileDescriptor.hpp"

#include <sys/resource.h>
#include <utility>

namespace mneme {
namespace {
constexpr std::size_t BufferSize = std::size_t{128} << 10;
}

void writeAt(int descriptor, std::string_view bytes, std::uint64_t position,
             const std::string &path) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && position + bytes.size() > limit.rlim_cur)
    throw std::system_error(EFBIG, std::generic_category(), "cannot write " + path);
  while (!bytes.empty()) {
    const ssize_t written =
        ::pwrite(descriptor, bytes.data(), bytes.size(), static_cast<off_t>(position));
    if (written < 0 && errno == EINTR)
      continue;
    if (written < 0)
      throwErrno("cannot write " + path);
    bytes.remove_prefix(static_cast<std::size_t>(written));
    position += static_cast<std::uint64_t>(written);
  }
}

OutputFile::OutputFile(std::string path)
    : path_(std::move(path)), descriptor_(openPrivately(path_, O_WRONLY | O_CREAT | O_EXCL)) {
  if (descriptor_ < 0)
    throwErrno("cannot create " + path_);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0)
    ::close(descriptor_);
  if (!finished_)
    ::unlink(path_.c_str());
}

void OutputFile::append(std::string_view bytes) {
  if (buffer_.size() + bytes.size() < BufferSize) {
    buffer_.append(bytes);
    return;
  }
  flush();
  writeAt(descriptor_, bytes, flushed_, path_);
  flushed_ += bytes.size();
}

void OutputFile::patch(std::uint64_t position, std::uint64_t value) {
  // An appended value lies wholly in the buffer or wholly in the file.
  if (position >= flushed_)
    std::memcpy(&buffer_.at(position - flushed_), &value, sizeof value);
  else
    writeAt(descriptor_, {reinterpret_cast<const char *>(&value), sizeof value}, position, path_);
}

void OutputFile::restart() {
  if (::ftruncate(descriptor_, 0) != 0)
    throwErrno("cannot truncate " + path_);
  buffer_.clear();
  flushed_ = 0;
}

void OutputFile::finish() {
  flush();
  closeWritten(std::exchange(descriptor_, -1), path_);
  finished_ = true;
}

void OutputFile::flush() {
  writeAt(descriptor_, buffer_, flushed_, path_);
  flushed_ += buffer_.size();
  buffer_.clear();
}

} // namespace mneme
