#include "mneme/MnemeSnapshotStream.hpp"
#include "snapshot/FileDescriptor.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <utility>

namespace mneme {

SnapshotInput::SnapshotInput(std::string name, std::string_view data,
                             std::shared_ptr<const void> owner)
    : name_(std::move(name)), data_(data), owner_(std::move(owner)) {}

SnapshotInput SnapshotInput::open(const std::string &path) {
  try {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    const FileDescriptor file(path, O_RDONLY | O_NONBLOCK);
    struct stat status{};
    if (::fstat(file.get(), &status) != 0)
      throwErrno("fstat");
    if (!S_ISREG(status.st_mode))
      throw SnapshotError(path, "not a regular file");
    const auto size = static_cast<std::size_t>(status.st_size);
    if (size == 0)
      return fromBytes(path, {});
    void *data = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (data == MAP_FAILED)
      throwErrno("mmap");
    const std::shared_ptr<void> owner(data, [size](void *mapping) { ::munmap(mapping, size); });
    return {path, {static_cast<const char *>(data), size}, owner};
  } catch (const std::system_error &error) {
    throw SnapshotError(path, "cannot be read: " + error.code().message());
  }
}

SnapshotInput SnapshotInput::fromBytes(std::string name, std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {std::move(name), *owner, owner};
}

std::string_view SnapshotInput::take(std::uint64_t length, const char *what) {
  if (length > rest().size())
    fail(std::string("truncated: ") + what + " at offset " + std::to_string(position_) + " needs " +
         std::to_string(length) + " bytes, but " + std::to_string(rest().size()) + " remain");
  const std::string_view bytes = data_.substr(position_, length);
  position_ += length;
  return bytes;
}

ContentsPtr SnapshotInput::takeContents(std::uint64_t length, const char *what) {
  return makeContents(take(length, what), owner_);
}

std::uint64_t SnapshotInput::takeCount(std::uint64_t leastItemSize, const char *what) {
  const auto count = takeValue<std::uint64_t>(what);
  if (count > rest().size() / leastItemSize)
    fail(std::string("impossible count: ") + what + " is " + std::to_string(count) + ", but only " +
         std::to_string(rest().size()) + " bytes remain; the file is truncated or not a snapshot");
  return count;
}

void SnapshotInput::expectEnd() const {
  if (!rest().empty())
    fail(std::to_string(rest().size()) + " trailing bytes after the payload, which ends at " +
         std::to_string(position_));
}

void SnapshotInput::fail(const std::string &cause) const { throw SnapshotError(name_, cause); }

} // namespace mneme
