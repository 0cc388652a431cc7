/// \file
/// The fields and checks that several layouts share.
#pragma once

#include "mneme/MnemeSnapshotStream.hpp"

namespace mneme::detail {

/// Encoded sizes, without the name or the tag.
constexpr std::uint64_t WordSize = 8;
constexpr std::uint64_t MetadataFieldSize = 19;
constexpr std::uint64_t GlobalFieldSize = 24;
constexpr std::uint64_t BlobFieldSize = 24;

/// How much of a buffer the writers hold at once. Two blocks stay in a core's cache.
constexpr std::uint64_t BlockSize = std::uint64_t{256} << 10;

/// An entry whose contents are still to be read, and their size.
template <class Entry> struct Declared {
  Entry entry;
  std::uint64_t size;
};

/// The limit on one list of globals, buffers or arguments. An entry takes far more space in memory
/// than in the file.
constexpr std::uint64_t MostEntries = 1 << 22;
std::uint64_t takeLimitedCount(SnapshotInput &input, std::uint64_t leastItemSize, const char *what);

/// Reads the address of memory that has `size` bytes.
DeviceAddress takeAddress(SnapshotInput &input, std::uint64_t size);
Metadata takeMetadata(SnapshotInput &input);
Declared<Global> takeGlobalField(SnapshotInput &input);
Declared<Blob> takeBlobField(SnapshotInput &input);
std::vector<std::string> takeArguments(SnapshotInput &input);

template <class T> std::string encodeValue(const T &value) {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const char *>(&value), sizeof value};
}
inline std::string encodeWord(std::uint64_t value) { return encodeValue(value); }
std::string encodeMetadata(const Metadata &metadata);
std::string encodeGlobalField(const std::string &name, std::uint64_t size, DeviceAddress address);
std::string encodeGlobalField(const Global &global);
std::string encodeBlobField(const Blob &blob);
std::string encodeArguments(const std::vector<std::string> &arguments);

/// Fails unless there is a base, and it is no diff.
void expectBase(const SnapshotInput &diff, const Snapshot *base);
[[noreturn]] void failBase(const SnapshotInput &diff, const Snapshot &base, const std::string &why);

/// Establishes Snapshot's invariants, or fails.
void sortAndCheckEntries(Snapshot &snapshot, const SnapshotInput &input);

} // namespace mneme::detail
