#include "recorder/memory/Scanner.hpp"

#include "recorder/memory/CopyRing.hpp"

#include <algorithm>

namespace mneme::recorder {
namespace {

constexpr std::uint64_t WordSize = 8;
/// Copying less than this is faster than starting a kernel.
constexpr std::uint64_t LeastForDevice = std::uint64_t{256} << 10;

} // namespace

Extent chunkOf(Extent extent, std::uint64_t index) {
  const DeviceAddress begin = extent.begin + (index * ChunkSize);
  return {.begin = begin, .end = std::min(begin + ChunkSize, extent.end)};
}

void Scanner::plan(Extent extent, Work &work) {
  std::vector<Digest> &digests = digests_[extent];
  digests.resize(chunksIn(extent.size()));
  for (std::uint64_t index = 0; index < digests.size(); ++index) {
    work.chunks.push_back(chunkOf(extent, index));
    work.results.push_back(&digests[index]);
  }
}

void Scanner::scan(std::span<const Part> parts, PointerSearch *search) {
  std::uint64_t total = 0;
  for (const Part &part : parts)
    total += part.extent.size();
  Work forDevice;
  Work forRing;
  std::vector<Extent> unaligned;
  for (const auto &[extent, allocation] : parts) {
    if (search != nullptr && toInteger(extent.begin) % WordSize != 0)
      unaligned.push_back(extent); // Its words would straddle its chunks.
    else if (!digests_.contains(extent))
      plan(extent,
           total >= LeastForDevice && allocation != nullptr && device_->canScan(*allocation, extent)
               ? forDevice
               : forRing);
  }
  if (!forDevice.chunks.empty() && !scanOnDevice(forDevice, search))
    scanThroughRing(forDevice, search);
  scanThroughRing(forRing, search);
  if (search != nullptr)
    searchWords(unaligned, WordSize,
                [&](std::string_view bytes) { search->scan(bytes, WordSize); });
}

bool Scanner::scanOnDevice(const Work &work, PointerSearch *search) {
  const auto found =
      device_->scan(work.chunks, search != nullptr ? search->table() : PointerTable{});
  if (!found)
    return false;
  for (std::size_t index = 0; index < work.chunks.size(); ++index) {
    *work.results[index] = found->digests[index];
    onDevice_ += work.chunks[index].size();
  }
  for (std::size_t index = 0; search != nullptr && index < found->marks.size(); ++index)
    search->mark(index, found->marks[index]);
  return true;
}

void Scanner::scanThroughRing(const Work &work, PointerSearch *search) {
  streamThroughRing(*device_, work.chunks, [&](unsigned /*lane*/, const Batch &batch) {
    batch.forEach([&](std::size_t index, std::string_view bytes) {
      *work.results[index] = digestOf(bytes);
      if (search != nullptr)
        search->scan(bytes, WordSize);
    });
  });
}

void Scanner::searchWords(std::span<const Extent> extents, std::size_t stride,
                          const std::function<void(std::string_view)> &search) {
  std::vector<Extent> pieces;
  for (const Extent extent : extents) {
    const std::uint64_t skipped = (stride - (toInteger(extent.begin) % stride)) % stride;
    // Pieces overlap, so that a word which straddles two is seen.
    for (DeviceAddress at = extent.begin + skipped; at + WordSize <= extent.end;
         at = at + ChunkSize)
      pieces.push_back({.begin = at, .end = std::min(at + (ChunkSize + WordSize - 1), extent.end)});
  }
  streamThroughRing(*device_, pieces, [&](unsigned /*lane*/, const Batch &batch) {
    batch.forEach([&](std::size_t /*index*/, std::string_view bytes) { search(bytes); });
  });
}

} // namespace mneme::recorder
