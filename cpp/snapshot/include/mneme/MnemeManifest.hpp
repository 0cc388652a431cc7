/// \file
/// A snapshot whose bytes lie in a chunk store: what (Bytes,1000) and (Diff,1000) hold.
#pragma once

#include "mneme/MnemeSnapshot.hpp"

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace mneme {

/// XXH3-128 of bytes that are padded with zeros to a positive multiple of 1 KiB.
struct Digest {
  std::uint64_t low = 0;
  std::uint64_t high = 0;

  friend constexpr bool operator==(const Digest &left, const Digest &right) {
    return left.low == right.low && left.high == right.high;
  }
};

Digest digestOf(std::string_view bytes);

/// Memory is cut into chunks of this size, and a shorter last one.
constexpr std::uint64_t ChunkSize = std::uint64_t{64} << 10;

constexpr std::uint64_t chunksIn(std::uint64_t size) {
  return (size / ChunkSize) + (size % ChunkSize != 0 ? 1 : 0);
}

struct ChunkedMemory {
  DeviceAddress address{};
  std::uint64_t size = 0;
  /// One for each chunk.
  std::vector<Digest> digests;
};

struct ChunkedGlobal {
  std::string name;
  ChunkedMemory memory;
};

/// Bytes of an area that one rule covers.
struct RuleRange {
  std::uint64_t size = 0;
  Metadata metadata;
};

/// An allocation, or the end of one. Its chunks do not depend on how it is annotated.
struct ChunkedArea {
  ChunkedMemory memory;
  MemoryKind kind = MemoryKind::Device;
  /// They follow each other, cover the area, and are not empty. Each is read as a blob.
  std::vector<RuleRange> ranges;
};

struct Manifest {
  std::vector<ChunkedGlobal> globals;
  std::vector<ChunkedArea> areas;
  std::vector<std::string> args;
};

} // namespace mneme
