/// \file
/// File operations for a directory that several processes write to. All throw std::exception.
#pragma once

#include "snapshot/FileDescriptor.hpp"

#include <filesystem>
#include <string_view>

namespace mneme::recorder {

/// Held by whoever changes a record directory, the Python commands included.
class DirectoryLock {
public:
  explicit DirectoryLock(const std::filesystem::path &directory);
  DirectoryLock(const DirectoryLock &) = delete;
  DirectoryLock &operator=(const DirectoryLock &) = delete;
  ~DirectoryLock();

private:
  FileDescriptor file_;
};

/// Waits until the file or directory is on the disk.
void syncToDisk(const std::filesystem::path &path);

/// Writes `scratch`, then renames it to `path`, so that readers see the old or the new.
/// \param durable Whether both must be on the disk by the end.
void replaceFile(const std::filesystem::path &path, std::string_view contents,
                 const std::filesystem::path &scratch, bool durable = false);

} // namespace mneme::recorder
