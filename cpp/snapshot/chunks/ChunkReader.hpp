#pragma once

#include "snapshot/FileDescriptor.hpp"
#include "snapshot/chunks/Packs.hpp"

#include <memory>
#include <mutex>
#include <unordered_map>

namespace mneme {

/// Reads a store's chunks. It takes no lock, and finds chunks again after a collection has moved
/// them. Any thread may use it.
class ChunkReader {
public:
  /// Reads nothing yet. The snapshots of one directory share a reader, and so its index.
  static std::shared_ptr<ChunkReader> of(const std::filesystem::path &recordDirectory);
  explicit ChunkReader(std::filesystem::path store) : store_(std::move(store)) {}

  /// \throws SnapshotError unless it finds bytes that match the key.
  void read(const ChunkKey &key, char *destination);
  /// A pack that is removed keeps its space on the disk for as long as it is open.
  void closePacks();

private:
  struct Index {
    struct Place {
      std::size_t pack;
      std::uint64_t offset;
    };
    std::vector<Pack> packs;
    /// Processes that record at the same time may each store a chunk.
    std::unordered_multimap<ChunkKey, Place, ChunkKey::Hash> places;
    /// Why an index could not be read, if one could not.
    std::string problem;
  };

  /// The current index, which is read again if it is `stale`.
  std::shared_ptr<const Index> index(const std::shared_ptr<const Index> &stale);
  std::shared_ptr<const FileDescriptor> open(const Pack &pack);

  std::filesystem::path store_;
  std::mutex mutex_; ///< Guards the rest.
  std::shared_ptr<const Index> index_;
  std::unordered_map<std::string, std::shared_ptr<const FileDescriptor>> openPacks_;
};

} // namespace mneme
