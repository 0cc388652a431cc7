#include "recorder/Files.hpp"

#include "mneme/MnemeSnapshotStream.hpp"

#include <sys/file.h>

namespace mneme::recorder {

DirectoryLock::DirectoryLock(const std::filesystem::path &directory)
    : file_(directory / ".mneme.lock", O_RDWR | O_CREAT | O_NOFOLLOW) {
  while (::flock(file_.get(), LOCK_EX) != 0)
    if (errno != EINTR)
      throwErrno("cannot lock " + directory.string());
}

// Closing would not be enough: a child forked meanwhile shares the descriptor.
DirectoryLock::~DirectoryLock() { ::flock(file_.get(), LOCK_UN); }

void syncToDisk(const std::filesystem::path &path) {
  const FileDescriptor file(path, O_RDONLY);
  if (::fsync(file.get()) != 0 && errno != EINVAL)
    throwErrno("cannot sync " + path.string());
}

void replaceFile(const std::filesystem::path &path, std::string_view contents,
                 const std::filesystem::path &scratch, bool durable) {
  std::filesystem::remove(scratch);
  OutputFile file(scratch);
  file.append(contents);
  file.finish();
  if (durable)
    syncToDisk(scratch);
  std::filesystem::rename(scratch, path);
  if (durable)
    syncToDisk(path.parent_path());
}

} // namespace mneme::recorder
