#include "recorder/store/Files.hpp"

#include "mneme/MnemeSnapshotStream.hpp"

#include <sys/file.h>

namespace mneme::recorder {

FileLock::FileLock(Which which, const std::filesystem::path &directory)
    : file_(directory / (which == Records ? ".mneme.lock" : ".mneme-chunks.lock"),
            O_RDWR | O_CREAT | O_NOFOLLOW) {
  while (::flock(file_.get(), which == Records ? LOCK_EX : LOCK_SH) != 0)
    if (errno != EINTR)
      throwErrno("cannot lock " + directory.string());
}

// Closing would not be enough: a child forked meanwhile shares the descriptor.
FileLock::~FileLock() { ::flock(file_.get(), LOCK_UN); }

void replaceFile(const std::filesystem::path &path, std::string_view contents,
                 const std::filesystem::path &scratch) {
  std::filesystem::remove(scratch);
  OutputFile file(scratch);
  file.append(contents);
  file.finish();
  std::filesystem::rename(scratch, path);
}

} // namespace mneme::recorder
