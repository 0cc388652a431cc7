#include "snapshot/chunks/ChunkWriter.hpp"

#include "mneme/MnemeSnapshotStream.hpp"

namespace mneme {
namespace {

/// Bounds the memory for a store of any size, at about 200 MiB. Chunks beyond it are stored again.
constexpr std::size_t MostKnownChunks = std::size_t{1} << 22;

} // namespace

void ChunkWriter::Lane::abandon() {
  file.reset();
  pack.reset();
  committedBytes = committedEntries = 0;
  pending.clear();
}

void ChunkWriter::refresh() {
  const std::string collection = collectionIn(store_);
  if (std::exchange(collection_, collection) != collection)
    refreshed_ = false;
  const std::vector<Pack> present = Pack::allIn(store_);
  std::ranges::sort(reliedOn_);
  if (refreshed_ && known_.size() < MostKnownChunks && std::ranges::includes(present, reliedOn_))
    return;
  refreshed_ = false;
  known_.clear();
  reliedOn_.clear();
  for (Lane &lane : lanes_)
    lane.abandon();
  for (const Pack &pack : present) {
    if (!collection.empty() || !pack.isSettled() || pack.isScratch() ||
        known_.size() >= MostKnownChunks / 2)
      continue;
    try {
      for (const PackEntry &entry : pack.entries())
        known_.insert(entry.key);
      reliedOn_.push_back(pack);
    } catch (const SnapshotError &) { // NOLINT(bugprone-empty-catch): its chunks are stored again.
    }
  }
  refreshed_ = true;
}

void ChunkWriter::write(Lane &lane, std::string_view bytes, std::uint64_t offset) {
  if (!lane.pack) {
    createPrivateDirectories(store_);
    const std::scoped_lock lock(mutex_);
    lane.pack = ownPacks_.emplace_back(Pack::newIn(store_, isScratch_));
  }
  const std::string path = lane.pack->dataPath();
  if (!lane.file)
    lane.file.emplace(path, O_WRONLY | (lane.committedBytes == 0 ? O_CREAT | O_EXCL : 0));
  writeAt(lane.file->get(), bytes, offset, path);
}

void ChunkWriter::expectClaims(std::size_t count) {
  if (known_.size() + count > known_.bucket_count())
    known_.reserve(2 * (known_.size() + count));
}

bool ChunkWriter::claim(const ChunkKey &key) {
  const std::scoped_lock lock(mutex_);
  return !key.isZeros() && known_.insert(key).second;
}

void ChunkWriter::release(const ChunkKey &key) {
  const std::scoped_lock lock(mutex_);
  known_.erase(key);
}

void ChunkWriter::add(unsigned laneNumber, std::span<const Chunk> chunks) {
  Lane &lane = lanes_.at(laneNumber);
  std::uint64_t offset = lane.size();
  std::vector<std::string_view> runs;
  for (const auto &[key, bytes] : chunks) {
    lane.pending.push_back({.key = key, .offset = lane.size()});
    if (runs.empty() || runs.back().data() + runs.back().size() != bytes)
      runs.emplace_back(bytes, 0);
    runs.back() = {runs.back().data(), runs.back().size() + key.length};
  }
  for (const std::string_view run : runs) {
    write(lane, run, offset);
    offset += run.size();
  }
}

std::uint64_t ChunkWriter::commit() {
  std::uint64_t added = 0;
  for (Lane &lane : lanes_) {
    if (!lane.pack || !lane.file)
      continue;
    const Pack pack = *lane.pack;
    lane.file->closeAfterWriting(pack.dataPath());
    lane.file.reset();
    if (lane.committedEntries == 0)
      reliedOn_.push_back(pack);
    try {
      pack.appendEntries(lane.pending, lane.committedEntries);
    } catch (const std::exception &) {
      // Other processes may have seen some of the index's entries, so the bytes must stay.
      lane.abandon();
      throw;
    }
    added += lane.size() - lane.committedBytes;
    lane.committedBytes = lane.size();
    lane.committedEntries += lane.pending.size();
    lane.pending.clear();
  }
  return added;
}

void ChunkWriter::removeOwnPacks() {
  refreshed_ = false;
  for (Lane &lane : lanes_)
    lane.abandon();
  for (const Pack &pack : std::exchange(ownPacks_, {}))
    pack.remove();
}

void ChunkWriter::rollBack() noexcept {
  refreshed_ = false;
  known_.clear();
  for (Lane &lane : lanes_) {
    if (lane.pending.empty())
      continue;
    lane.pending.clear();
    lane.file.reset();
    const std::optional<Pack> pack = lane.pack;
    std::error_code ignored; // A collection frees what this cannot.
    if (pack && lane.committedBytes != 0) {
      std::filesystem::resize_file(pack->dataPath(), lane.committedBytes, ignored);
    } else if (pack) {
      std::filesystem::remove(pack->dataPath(), ignored);
      lane.abandon();
    }
  }
}

} // namespace mneme
