#pragma once

#include "mneme/MnemeManifest.hpp"

#include <algorithm>
#include <unordered_set>

namespace mneme {

/// What a chunk is stored under. The digest alone does not tell trailing zeros from padding.
struct ChunkKey {
  Digest digest;
  std::uint64_t length = 0;

  static ChunkKey of(std::string_view bytes) {
    return {.digest = digestOf(bytes), .length = bytes.size()};
  }
  static ChunkKey of(const ChunkedMemory &memory, std::uint64_t index) {
    return {.digest = memory.digests[index],
            .length = std::min(ChunkSize, memory.size - (index * ChunkSize))};
  }

  /// Chunks of zeros are never stored.
  [[nodiscard]] bool isZeros() const;
  bool operator==(const ChunkKey &) const = default;

  struct Hash {
    std::size_t operator()(const ChunkKey &key) const noexcept { return key.digest.low; }
  };
};

using ChunkSet = std::unordered_set<ChunkKey, ChunkKey::Hash>;

struct Chunk {
  ChunkKey key;
  const char *bytes;
};

/// The memory of each global, and then of each area.
template <class AnyManifest> auto memoriesOf(AnyManifest &manifest) {
  std::vector<decltype(&manifest.areas[0].memory)> memories;
  memories.reserve(manifest.globals.size() + manifest.areas.size());
  for (auto &global : manifest.globals)
    memories.push_back(&global.memory);
  for (auto &area : manifest.areas)
    memories.push_back(&area.memory);
  return memories;
}

} // namespace mneme
