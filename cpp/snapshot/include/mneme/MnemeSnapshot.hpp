/// \file
/// What a snapshot holds, whatever its layout on disk.
#pragma once

#include "mneme/MnemeMetadata.hpp"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace mneme {

/// Who runs the kernels. Host runs C++ functions over a grid; it does not emulate CUDA.
enum class DeviceVendors : std::uint8_t { CUDA, Host };

/// An address in the recorded process. It has a type of its own so that it cannot pass for a
/// pointer that we may follow.
enum class DeviceAddress : std::uint64_t {};

constexpr std::uint64_t toInteger(DeviceAddress address) {
  return static_cast<std::uint64_t>(address);
}
constexpr DeviceAddress operator+(DeviceAddress address, std::uint64_t bytes) {
  return DeviceAddress{toInteger(address) + bytes};
}
constexpr std::uint64_t operator-(DeviceAddress end, DeviceAddress begin) {
  return toInteger(end) - toInteger(begin);
}
inline DeviceAddress addressOf(const volatile void *pointer) {
  return DeviceAddress{reinterpret_cast<std::uintptr_t>(pointer)};
}
/// For example "0x7f00".
std::string toString(DeviceAddress address);

/// A snapshot cannot be read. The message names the file and the cause.
class SnapshotError : public std::runtime_error {
public:
  SnapshotError(const std::string &file, const std::string &cause)
      : std::runtime_error(file + ": " + cause) {}
};

/// Bytes that are fetched on demand: from a file, from a base and a diff, or from a device.
class Contents {
public:
  Contents() = default;
  Contents(const Contents &) = delete;
  Contents &operator=(const Contents &) = delete;
  virtual ~Contents() = default;

  [[nodiscard]] virtual std::uint64_t size() const = 0;
  /// \throws std::out_of_range if the range does not lie within size().
  /// \throws SnapshotError if stored bytes are missing or damaged.
  void read(std::uint64_t offset, void *destination, std::size_t length) const;

private:
  virtual void fetch(std::uint64_t offset, void *destination, std::size_t length) const = 0;
};

using ContentsPtr = std::shared_ptr<const Contents>;

/// Contents that own their bytes.
ContentsPtr makeContents(std::string bytes);
/// Contents over `bytes`, which `owner` keeps alive.
ContentsPtr makeContents(std::string_view bytes, std::shared_ptr<const void> owner);

/// A variable of the kernel's module.
struct Global {
  std::string name;
  DeviceAddress address{};
  ContentsPtr contents;
};

/// Host belongs to the host vendor, and the rest to CUDA. The numbers are stored in snapshots.
enum class MemoryKind : std::uint8_t { Device, Pool, Mapped, Managed, Pinned, Registered, Host };
const char *toString(MemoryKind kind);

/// An allocation, or a part of one that has a rule of its own.
struct Blob {
  DeviceAddress address{};
  std::uint64_t reservedSize = 0;
  Metadata metadata;
  ContentsPtr contents;
  /// Unset in the layouts of LLNL's Mneme.
  std::optional<MemoryKind> kind = std::nullopt;
};

struct Manifest;

/// The numbers are stored in the container header.
enum class SnapshotKind : std::uint32_t { Bytes = 1, Diff = 2 }; // NOLINT(performance-enum-size)

/// The memory and arguments of one launch, before it (the prologue) or after (the epilogue).
/// Global names are distinct, and blobs are disjoint and sorted by address.
struct Snapshot {
  std::vector<Global> globals;
  std::vector<Blob> blobs;
  std::vector<std::string> args;
  /// How and where it was stored, if it was read from a file.
  SnapshotKind kind = SnapshotKind::Bytes;
  std::uint32_t version = 0;
  std::string file;
  /// Set if its bytes lie in a chunk store.
  std::shared_ptr<const Manifest> manifest;
};

} // namespace mneme
