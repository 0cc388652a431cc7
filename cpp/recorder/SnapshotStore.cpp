#include "recorder/SnapshotStore.hpp"

#include "recorder/CopyRing.hpp"

#include <atomic>
#include <memory_resource>
#include <utility>

namespace mneme::recorder {

// A chunk is filed under the digest of the bytes that were copied, so memory that changes behind
// the gate's back, as a CPU or a network card can make it, never damages the store.
bool SnapshotStore::copyMissing(Manifest &manifest, Device &device, Alike alike,
                                std::uint64_t &copied) {
  std::vector<Extent> chunks;
  std::vector<Digest *> digests;
  std::pmr::monotonic_buffer_resource arena;
  std::pmr::unordered_set<ChunkKey, ChunkKey::Hash> taken(&arena);
  for (ChunkedMemory *memory : memoriesOf(manifest)) {
    for (std::uint64_t index = 0; index < memory->digests.size(); ++index) {
      const ChunkKey key = ChunkKey::of(*memory, index);
      if (!writer_.lacks(key) || (alike == Alike::CopyOne && !taken.insert(key).second))
        continue;
      chunks.push_back(chunkOf(extentOf(*memory), index));
      digests.push_back(&memory->digests[index]);
      copied += key.length;
    }
  }
  std::atomic<bool> asScanned = true;
  streamThroughRing(device, chunks, [&](unsigned lane, const Batch &batch) {
    std::vector<Chunk> arrived;
    batch.forEach([&](std::size_t index, std::string_view bytes) {
      const ChunkKey key = ChunkKey::of(bytes);
      arrived.push_back({.key = key, .bytes = bytes.data()});
      if (std::exchange(*digests[index], key.digest) != key.digest)
        asScanned = false;
    });
    writer_.add(lane, arrived);
  });
  return asScanned;
}

SnapshotStore::Stored SnapshotStore::store(const DeviceState &state, Scanner &scanner,
                                           Device &device) {
  Manifest manifest = state.digest(scanner);
  Stored stored;
  stored.traffic.scannedOnDevice = scanner.bytesScannedOnDevice();
  std::filesystem::create_directories(directory_);
  stored.keepsCollectionOut = std::make_unique<FileLock>(FileLock::Chunks, directory_);
  try {
    writer_.refresh();
    // A chunk that has changed since the scan cannot stand for those that were like it.
    if (!copyMissing(manifest, device, Alike::CopyOne, stored.traffic.copied))
      copyMissing(manifest, device, Alike::CopyEach, stored.traffic.copied);
    stored.traffic.stored = writer_.commit();
  } catch (const std::exception &) {
    writer_.rollBack();
    throw;
  }
  stored.snapshot.manifest = std::make_shared<const Manifest>(std::move(manifest));
  return stored;
}

} // namespace mneme::recorder
