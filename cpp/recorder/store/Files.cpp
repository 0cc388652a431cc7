#include "recorder/store/Files.hpp"

#include "mneme/MnemeSnapshotStream.hpp"
#include "snapshot/FileDescriptor.hpp"
#include "snapshot/ProcessName.hpp"

#include <atomic>
#include <chrono>
#include <sys/statvfs.h>

namespace mneme::recorder {

namespace fs = std::filesystem;

void createInDirectory(const fs::path &path, const std::function<void()> &create) {
  for (int triesLeft = 3;; --triesLeft) {
    try {
      createPrivateDirectories(path.parent_path());
      create();
      return;
    } catch (const std::system_error &error) {
      if (error.code() != std::errc::no_such_file_or_directory || triesLeft == 0)
        throw;
    }
  }
}

void replaceFile(const fs::path &path, std::string_view contents, const fs::path &scratch) {
  fs::remove(scratch);
  OutputFile file(scratch);
  file.append(contents);
  file.finish();
  createInDirectory(path, [&] { fs::rename(scratch, path); });
}

std::string timedName() {
  static std::atomic<std::int64_t> last{0};
  const std::int64_t now =
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
  std::int64_t earlier = last;
  while (!last.compare_exchange_weak(earlier, std::max(now, earlier + 1))) {
  }
  return std::to_string(std::max(now, earlier + 1)) + "." + processName();
}

WritingClaim::WritingClaim(const fs::path &store)
    : path_(store / (".mneme-writing." + timedName() + ".lock")) {
  createInDirectory(path_, [this] { const FileDescriptor file(path_, O_WRONLY | O_CREAT); });
}

WritingClaim::~WritingClaim() { ::unlink(path_.c_str()); }

void DiskReserve::expectRoomFor(std::uint64_t size) const {
  struct statvfs disk{};
  // Some file systems in user space report no size at all.
  if (bytes != 0 && ::statvfs(directory.c_str(), &disk) == 0 && disk.f_blocks != 0 &&
      disk.f_bavail * disk.f_frsize < bytes + size)
    throw std::runtime_error("it would take disk space that is kept free for the program (see "
                             "--keep-free)");
}

} // namespace mneme::recorder
