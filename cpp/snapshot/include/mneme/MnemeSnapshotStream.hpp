/// \file
/// Bounds-checked input and all-or-nothing output, which every layout is built on.
#pragma once

#include "mneme/MnemeSnapshot.hpp"

#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "Snapshots are little-endian");

namespace mneme {

/// A cursor over a whole file. Each `what` names the field being read, for the error.
/// Every member throws SnapshotError.
class SnapshotInput {
public:
  /// Maps the file, so that bytes which nobody asks for are never read.
  static SnapshotInput open(const std::string &path);
  static SnapshotInput fromBytes(std::string name, std::string bytes);

  std::string_view take(std::uint64_t length, const char *what);
  ContentsPtr takeContents(std::uint64_t length, const char *what);
  /// A u64 count of items that occupy at least `leastItemSize` bytes each. A count that the rest
  /// of the file cannot hold is refused before anything is allocated for it.
  std::uint64_t takeCount(std::uint64_t leastItemSize, const char *what);
  template <class T> T takeValue(const char *what) {
    static_assert(std::is_trivially_copyable_v<T>);
    T value;
    const std::string_view bytes = take(sizeof value, what);
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }
  void expectEnd() const;
  [[noreturn]] void fail(const std::string &cause) const;

  [[nodiscard]] std::string_view rest() const { return data_.substr(position_); }
  [[nodiscard]] const std::string &name() const { return name_; }
  /// Keeps alive what take() has returned.
  [[nodiscard]] const std::shared_ptr<const void> &owner() const { return owner_; }

private:
  SnapshotInput(std::string name, std::string_view data, std::shared_ptr<const void> owner);

  std::string name_;
  std::string_view data_;
  std::shared_ptr<const void> owner_;
  std::size_t position_ = 0;
};

/// A new file that is removed again unless finish() succeeds. An existing file is never touched.
/// Every member throws std::system_error, with the path in its message.
class OutputFile {
public:
  explicit OutputFile(std::string path);
  OutputFile(const OutputFile &) = delete;
  OutputFile &operator=(const OutputFile &) = delete;
  ~OutputFile();

  void append(std::string_view bytes);
  template <class T> void appendValue(const T &value) {
    static_assert(std::is_trivially_copyable_v<T>);
    append({reinterpret_cast<const char *>(&value), sizeof value});
  }
  /// Replaces the u64 at `position`, for a count that is known only after its items.
  void patch(std::uint64_t position, std::uint64_t value);
  /// Forgets all that was appended.
  void restart();
  /// Hands the last bytes to the operating system, where they survive a kill.
  void finish();

  [[nodiscard]] std::uint64_t size() const { return flushed_ + buffer_.size(); }
  [[nodiscard]] const std::string &path() const { return path_; }

private:
  void flush();

  std::string path_;
  int descriptor_;
  std::string buffer_;
  std::uint64_t flushed_ = 0;
  bool finished_ = false;
};

/// Writes all of `bytes`, or throws std::system_error naming `path`. Going over the process's
/// file size limit is such an error too, and does not raise SIGXFSZ.
void writeAt(int descriptor, std::string_view bytes, std::uint64_t position,
             const std::string &path);

} // namespace mneme
