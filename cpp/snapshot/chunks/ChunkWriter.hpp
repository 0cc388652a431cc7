#pragma once

#include "snapshot/FileDescriptor.hpp"
#include "snapshot/Threads.hpp"
#include "snapshot/chunks/Packs.hpp"

#include <array>
#include <memory_resource>
#include <mutex>
#include <optional>

namespace mneme {

/// Adds chunks to a store, in packs of its own. Writes to one file do not scale, so each lane has
/// a pack. The caller makes a collection wait from refresh() to commit() or rollBack(). Outside
/// that span the writer holds no file open. Members throw std::exception.
class ChunkWriter {
public:
  /// \param isScratch Whether the caller may call removeOwnPacks().
  explicit ChunkWriter(const std::filesystem::path &recordDirectory, bool isScratch = false)
      : store_(storeIn(recordDirectory)), isScratch_(isScratch) {}
  ChunkWriter(const ChunkWriter &) = delete;
  ChunkWriter &operator=(const ChunkWriter &) = delete;
  ~ChunkWriter() { rollBack(); }

  /// Learns what the store holds: the first time, and after a collection or a rollBack().
  /// A collection that is under way may remove any pack that is older than itself, so the writer
  /// then relies only on packs that it starts from now on.
  void refresh();
  /// Do not call it while another thread claims or releases a chunk.
  [[nodiscard]] bool lacks(const ChunkKey &key) const {
    return !key.isZeros() && !known_.contains(key);
  }
  /// Speeds up that many further claims. No other thread may be using the writer.
  void expectClaims(std::size_t count);
  /// Whether the store lacked the chunk. The caller must then add it, or release it.
  bool claim(const ChunkKey &key);
  void release(const ChunkKey &key);
  /// Threads may call these three at once, each with its own lane.
  void add(unsigned lane, std::span<const Chunk> chunks);
  /// Lets readers find what was added, and returns its bytes.
  std::uint64_t commit();
  /// Gives back the space of what was added since the last commit, and forgets what it knew.
  void rollBack() noexcept;
  /// Gives back the space of all that it has ever added, which no snapshot may need any more.
  void removeOwnPacks();

private:
  struct Lane {
    std::optional<Pack> pack;
    std::optional<FileDescriptor> file;
    std::uint64_t committedBytes = 0;
    std::uint64_t committedEntries = 0;
    std::vector<PackEntry> pending;

    [[nodiscard]] std::uint64_t size() const {
      return pending.empty() ? committedBytes : pending.back().offset + pending.back().key.length;
    }
    void abandon();
  };

  void write(Lane &lane, std::string_view bytes, std::uint64_t offset);

  std::filesystem::path store_;
  bool isScratch_;
  std::vector<Pack> ownPacks_;
  std::array<Lane, MostThreads> lanes_;
  bool refreshed_ = false;
  /// The collection that the last refresh() found under way.
  std::string collection_;
  std::mutex mutex_; ///< Guards known_ and ownPacks_ while threads add chunks.
  std::pmr::unsynchronized_pool_resource pool_;
  std::pmr::unordered_set<ChunkKey, ChunkKey::Hash> known_{&pool_};
  /// The packs that hold the known chunks.
  std::vector<Pack> reliedOn_;
};

} // namespace mneme
