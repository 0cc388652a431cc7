/// \file
/// File operations for a directory that several processes write to. None takes a lock or waits for
/// another process. All throw std::exception.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>

namespace mneme::recorder {

/// Creates the directory of `path`, and calls `create`. Other commands remove a directory that is
/// empty, so it tries again if that has just happened.
void createInDirectory(const std::filesystem::path &path, const std::function<void()> &create);

/// Writes `scratch`, then renames it to `path`, so that readers see the old or the new.
void replaceFile(const std::filesystem::path &path, std::string_view contents,
                 const std::filesystem::path &scratch);

/// A name that this process has not used before. It sorts after the earlier ones, and ends in the
/// name of the process.
std::string timedName();

/// A file in a chunk store, which makes a collection wait for as long as this object lives.
class WritingClaim {
public:
  explicit WritingClaim(const std::filesystem::path &store);
  WritingClaim(const WritingClaim &) = delete;
  WritingClaim &operator=(const WritingClaim &) = delete;
  ~WritingClaim();

private:
  std::filesystem::path path_;
};

/// The disk space that recording leaves to the program.
struct DiskReserve {
  std::filesystem::path directory;
  std::uint64_t bytes;

  /// Throws unless `size` more bytes can be written without touching the reserve.
  void expectRoomFor(std::uint64_t size) const;
};

} // namespace mneme::recorder
