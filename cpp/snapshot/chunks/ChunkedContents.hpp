/// \file
/// Turns a manifest into the globals and blobs that it stands for.
#pragma once

#include "mneme/MnemeManifest.hpp"

#include <functional>

namespace mneme {

/// Gives the contents of some bytes of a manifest's memory.
using ContentsOf = std::function<ContentsPtr(const ChunkedMemory &memory, std::uint64_t offset,
                                             std::uint64_t size)>;

Snapshot expand(const Manifest &manifest, const ContentsOf &contentsOf);
/// As expand(), with contents that are read on demand from the store beside the snapshot's file.
Snapshot expandFromStore(Manifest manifest, const std::string &snapshotPath);

struct ByteRange {
  std::uint64_t offset;
  std::uint64_t size;
};

/// Ascending ranges outside which two contents of one size are equal. Reads none of their bytes.
std::vector<ByteRange> possibleChanges(const Contents &before, const Contents &after);
/// Ascending ranges outside which the contents are zeros. Reads none of their bytes.
std::vector<ByteRange> possibleNonZeros(const Contents &contents);

} // namespace mneme
