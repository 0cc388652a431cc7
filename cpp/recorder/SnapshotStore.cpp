#include "recorder/SnapshotStore.hpp"

#include "recorder/CopyRing.hpp"

namespace mneme::recorder {

// A chunk is filed under the digest of the bytes that were copied, so memory that changes behind
// the gate's back, as a CPU or a network card can make it, never damages the store.
std::uint64_t SnapshotStore::copyMissing(Manifest &manifest, Device &device) {
  std::vector<Extent> chunks;
  std::vector<Digest *> digests;
  std::uint64_t copied = 0;
  // Of chunks that are alike, the first round copies one. If that one had changed since it was
  // scanned, the second round copies the others.
  for (const bool firstRound : {true, false}) {
    ChunkSet taken;
    chunks.clear();
    digests.clear();
    for (ChunkedMemory *memory : memoriesOf(manifest)) {
      for (std::uint64_t index = 0; index < memory->digests.size(); ++index) {
        const ChunkKey key = ChunkKey::of(*memory, index);
        if (!writer_.lacks(key) || (firstRound && !taken.insert(key).second))
          continue;
        chunks.push_back(chunkOf(extentOf(*memory), index));
        digests.push_back(&memory->digests[index]);
        copied += key.length;
      }
    }
    if (chunks.empty())
      break;
    streamThroughRing(device, chunks, [&](unsigned lane, const Batch &batch) {
      std::vector<Chunk> arrived;
      batch.forEach([&](std::size_t index, std::string_view bytes) {
        arrived.push_back({.key = ChunkKey::of(bytes), .bytes = bytes.data()});
        *digests[index] = arrived.back().key.digest;
      });
      writer_.add(lane, arrived);
    });
  }
  return copied;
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
    stored.traffic.copied = copyMissing(manifest, device);
    stored.traffic.stored = writer_.commit();
  } catch (const std::exception &) {
    writer_.rollBack();
    throw;
  }
  stored.snapshot.manifest = std::make_shared<const Manifest>(std::move(manifest));
  return stored;
}

} // namespace mneme::recorder
