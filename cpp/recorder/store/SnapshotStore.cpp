#include "recorder/store/SnapshotStore.hpp"

#include "recorder/memory/CopyRing.hpp"

#include <atomic>
#include <utility>

namespace mneme::recorder {

// A chunk is filed under the digest of the bytes that were copied, so memory that changes behind
// the gate's back, as a CPU or a network card can make it, never damages the store.
bool SnapshotStore::copyMissing(Manifest &manifest, Device &device, Alike alike,
                                std::uint64_t &copied) {
  std::vector<Extent> chunks;
  std::vector<Digest *> digests;
  std::uint64_t size = 0;
  const bool claimsAhead = alike == Alike::CopyOne;
  for (ChunkedMemory *memory : memoriesOf(manifest)) {
    for (std::uint64_t index = 0; index < memory->digests.size(); ++index) {
      const ChunkKey key = ChunkKey::of(*memory, index);
      if (!(claimsAhead ? writer_.claim(key) : writer_.lacks(key)))
        continue;
      chunks.push_back(chunkOf(extentOf(*memory), index));
      digests.push_back(&memory->digests[index]);
      size += key.length;
    }
  }
  reserve_->expectRoomFor(size);
  copied += size;
  std::atomic<bool> asScanned = true;
  streamThroughRing(device, chunks, [&](unsigned lane, const Batch &batch) {
    std::vector<Chunk> arrived;
    batch.forEach([&](std::size_t index, std::string_view bytes) {
      const ChunkKey key = ChunkKey::of(bytes);
      const Digest scanned = std::exchange(*digests[index], key.digest);
      if (claimsAhead && scanned != key.digest) {
        asScanned = false;
        writer_.release({.digest = scanned, .length = key.length});
      }
      if ((claimsAhead && scanned == key.digest) || writer_.claim(key))
        arrived.push_back({.key = key, .bytes = bytes.data()});
    });
    // Other ranks and the program itself may be filling the disk too.
    reserve_->expectRoomFor(std::min<std::uint64_t>(size, Device::SlotSize));
    writer_.add(lane, arrived);
  });
  return asScanned;
}

SnapshotStore::Stored SnapshotStore::store(const DeviceState &state, Scanner &scanner,
                                           Device &device) {
  Manifest manifest = state.digest(scanner);
  Stored stored;
  stored.traffic.scannedOnDevice = scanner.bytesScannedOnDevice();
  stored.keepsCollectionOut = std::make_unique<WritingClaim>(storeIn(directory_));
  try {
    writer_.refresh();
    writer_.expectClaims(state.capturedBytes / ChunkSize);
    // Of several chunks with one digest, only one is copied. If it has changed since the scan, it
    // no longer stands for the others.
    if (!copyMissing(manifest, device, Alike::CopyOne, stored.traffic.copied))
      copyMissing(manifest, device, Alike::CopyEach, stored.traffic.copied);
    stored.traffic.stored = writer_.commit();
  } catch (const std::exception &) {
    writer_.rollBack();
    throw;
  }
  storedBytes_ += stored.traffic.stored;
  mostStoredAtOnce_ = std::max(mostStoredAtOnce_, stored.traffic.stored);
  stored.snapshot.manifest = std::make_shared<const Manifest>(std::move(manifest));
  return stored;
}

void SnapshotStore::forgetSnapshots() {
  constexpr std::uint64_t KeptBytes = std::uint64_t{128} << 20;
  if (storedBytes_ <= KeptBytes + (2 * mostStoredAtOnce_))
    return;
  storedBytes_ = 0;
  writer_.removeOwnPacks();
}

} // namespace mneme::recorder
