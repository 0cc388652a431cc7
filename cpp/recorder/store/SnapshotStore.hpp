#pragma once

#include "recorder/memory/DeviceState.hpp"
#include "recorder/store/Files.hpp"
#include "snapshot/chunks/ChunkWriter.hpp"

namespace mneme::recorder {

/// What it took to save one snapshot.
struct Traffic {
  std::uint64_t scannedOnDevice = 0;
  /// The bytes that were copied to the host, to be stored.
  std::uint64_t copied = 0;
  std::uint64_t stored = 0;
};

/// Puts device memory into a record directory's chunk store. It serves one capture at a time.
class SnapshotStore {
public:
  struct Stored {
    /// A collection would free chunks that no record names yet, so keep this claim until the
    /// snapshot is in the record directory.
    std::unique_ptr<WritingClaim> keepsCollectionOut;
    /// This snapshot has only a manifest, so its bytes cannot be read.
    Snapshot snapshot;
    Traffic traffic;
  };

  /// \param isScratch Whether the caller may call forgetSnapshots().
  SnapshotStore(const std::filesystem::path &recordDirectory, const DiskReserve &reserve,
                bool isScratch)
      : directory_(recordDirectory), reserve_(&reserve), writer_(recordDirectory, isScratch) {}

  /// Copies only the chunks that the store lacks.
  /// \throws std::exception, and then gives back the space that it took.
  Stored store(const DeviceState &state, Scanner &scanner, Device &device);
  /// Says that none of its snapshots is needed any more. Their chunks stay for later snapshots to
  /// share, until they take more than a fixed amount and twice the largest snapshot.
  /// \throws std::exception
  void forgetSnapshots();

private:
  enum class Alike : std::uint8_t { CopyOne, CopyEach };

  /// Adds the bytes to `copied`, and returns false if Alike::CopyOne met a chunk that had changed.
  bool copyMissing(Manifest &manifest, Device &device, Alike alike, std::uint64_t &copied);

  std::filesystem::path directory_;
  const DiskReserve *reserve_;
  ChunkWriter writer_;
  std::uint64_t storedBytes_ = 0;
  std::uint64_t mostStoredAtOnce_ = 0;
};

} // namespace mneme::recorder
