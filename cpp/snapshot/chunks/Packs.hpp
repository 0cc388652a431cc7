/// \file
/// The files of a chunk store. docs/dev/formats.md gives their bytes.
#pragma once

#include "snapshot/chunks/Chunk.hpp"

#include <filesystem>
#include <span>

namespace mneme {

/// The store that serves the snapshots in a directory.
std::filesystem::path storeIn(const std::filesystem::path &recordDirectory);

/// The name of the file that a collection keeps in the store while it runs, or an empty string.
std::string collectionIn(const std::filesystem::path &store);

/// A chunk's entry, as an index file holds it.
struct PackEntry {
  ChunkKey key;
  std::uint64_t offset = 0;
};
static_assert(sizeof(PackEntry) == 32);

/// A file of chunks and its index. Both only grow, and their name is never used again.
class Pack {
public:
  /// The packs in a store. The store need not exist, and a pack may lack either of its files.
  static std::vector<Pack> allIn(const std::filesystem::path &store);
  /// A new pack, which has no files yet.
  static Pack newIn(const std::filesystem::path &store, bool isScratch = false);

  [[nodiscard]] std::string name() const { return stem_.substr(stem_.rfind('/') + 1); }
  [[nodiscard]] std::string dataPath() const { return stem_ + ".pack"; }
  [[nodiscard]] std::string indexPath() const { return stem_ + ".index"; }
  [[nodiscard]] std::uint64_t dataSize() const;

  /// The entries whose bytes the pack is long enough to hold. None, if it has no index.
  /// \throws SnapshotError if the index cannot be read.
  [[nodiscard]] std::vector<PackEntry> entries() const;
  /// Its writer may remove it at any time, so no other writer may rely on its chunks.
  [[nodiscard]] bool isScratch() const;
  /// Whether the data has not been written to since the index was.
  [[nodiscard]] bool isSettled() const;

  /// Only the pack's one writer calls it, after it has written the bytes.
  /// \param earlier How many entries the index has.
  void appendEntries(std::span<const PackEntry> entries, std::uint64_t earlier) const;
  void sync() const;
  void remove() const;

  auto operator<=>(const Pack &) const = default;

private:
  explicit Pack(std::string stem) : stem_(std::move(stem)) {}

  std::string stem_;
};

/// Reads an entry's bytes, and says whether they match its digest.
bool readEntry(int descriptor, const PackEntry &entry, char *destination);

} // namespace mneme
