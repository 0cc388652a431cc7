#pragma once

#include "mneme/MnemeSnapshot.hpp"

#include <cstdlib>
#include <filesystem>
#include <string>

namespace mneme::test {

class TemporaryDirectory {
public:
  TemporaryDirectory() : path_(std::filesystem::temp_directory_path() / "mneme-test-XXXXXX") {
    if (::mkdtemp(path_.data()) == nullptr)
      throw std::runtime_error("cannot create " + path_);
  }
  TemporaryDirectory(const TemporaryDirectory &) = delete;
  TemporaryDirectory &operator=(const TemporaryDirectory &) = delete;
  ~TemporaryDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string &path() const { return path_; }

private:
  std::string path_;
};

template <class T> std::string bytesOf(const T &value) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer.
  return {reinterpret_cast<const char *>(&value), sizeof(T)};
}

inline std::string readAll(const Contents &contents) {
  std::string bytes(contents.size(), '\0');
  contents.read(0, bytes.data(), bytes.size());
  return bytes;
}

} // namespace mneme::test
