/// \file
/// File operations for a directory that several processes write to. All throw std::exception.
#pragma once

#include "snapshot/FileDescriptor.hpp"

#include <filesystem>
#include <string_view>

namespace mneme::recorder {

/// One of a record directory's two locks, which the Python commands take too. Whoever needs both
/// takes Chunks first.
class FileLock {
public:
  enum Which : std::uint8_t {
    Records, ///< Held alone, for each change to the records.
    Chunks,  ///< Shared by recorders. Collection takes it alone.
  };

  FileLock(Which which, const std::filesystem::path &directory);
  FileLock(const FileLock &) = delete;
  FileLock &operator=(const FileLock &) = delete;
  ~FileLock();

private:
  FileDescriptor file_;
};

/// Writes `scratch`, then renames it to `path`, so that readers see the old or the new.
void replaceFile(const std::filesystem::path &path, std::string_view contents,
                 const std::filesystem::path &scratch);

} // namespace mneme::recorder
