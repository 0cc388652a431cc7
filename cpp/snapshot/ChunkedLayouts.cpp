// (Bytes,1000) and (Diff,1000): digests in place of the bytes, which lie in the chunk store.
#include "mneme/MnemeSnapshotFormat.hpp"
#include "snapshot/Fields.hpp"
#include "snapshot/chunks/ChunkTransfer.hpp"
#include "snapshot/chunks/ChunkedContents.hpp"

#include <utility>

namespace mneme {
namespace detail {
namespace {

/// Address, size, kind and the number of ranges.
constexpr std::uint64_t AreaFieldSize = (3 * WordSize) + 1;

std::string encodeDigests(const ChunkedMemory &memory) {
  if (memory.digests.size() != chunksIn(memory.size))
    throw std::invalid_argument("a manifest needs one digest for each chunk");
  return {reinterpret_cast<const char *>(memory.digests.data()),
          memory.digests.size() * sizeof(Digest)};
}

/// The payload of (Bytes,1000), up to its checksum.
std::string encodeManifest(const Manifest &manifest) {
  std::string bytes = encodeWord(manifest.globals.size());
  for (const auto &[name, memory] : manifest.globals)
    bytes += encodeGlobalField(name, memory.size, memory.address) + encodeDigests(memory);
  bytes += encodeWord(manifest.areas.size());
  for (const auto &[memory, kind, ranges] : manifest.areas) {
    bytes += encodeWord(memory.size) + encodeValue(memory.address) + encodeValue(kind) +
             encodeWord(ranges.size());
    for (const auto &[size, metadata] : ranges)
      bytes += encodeWord(size) + encodeMetadata(metadata);
    bytes += encodeDigests(memory);
  }
  return bytes + encodeArguments(manifest.args);
}

const Manifest &manifestOf(const Snapshot &snapshot) {
  if (!snapshot.manifest)
    throw std::invalid_argument("this layout needs a snapshot whose chunks are in a store");
  return *snapshot.manifest;
}

std::string withChecksum(std::string bytes) { return bytes += encodeValue(digestOf(bytes)); }

void verifyChecksum(const SnapshotInput &payload) {
  const std::string_view rest = payload.rest();
  const std::size_t size = rest.size() - std::min(rest.size(), sizeof(Digest));
  if (rest.substr(size) != encodeValue(digestOf(rest.substr(0, size))))
    payload.fail("is damaged or truncated: it does not match its checksum");
}

ChunkedMemory takeDigests(SnapshotInput &payload, DeviceAddress address, std::uint64_t size) {
  const std::string_view bytes = payload.take(chunksIn(size) * sizeof(Digest), "a list of digests");
  ChunkedMemory memory{.address = address, .size = size, .digests = {}};
  memory.digests.resize(chunksIn(size));
  bytes.copy(reinterpret_cast<char *>(memory.digests.data()), bytes.size());
  return memory;
}

ChunkedArea takeArea(SnapshotInput &payload) {
  const auto size = payload.takeValue<std::uint64_t>("an area's size");
  const DeviceAddress address = takeAddress(payload, size);
  ChunkedArea area;
  area.kind = payload.takeValue<MemoryKind>("a kind of memory");
  if (area.kind > MemoryKind::Host)
    payload.fail("unknown kind of memory " + std::to_string(static_cast<unsigned>(area.kind)));
  std::uint64_t uncovered = size;
  bool fits = true;
  for (auto left = takeLimitedCount(payload, WordSize + MetadataFieldSize, "the number of ranges");
       left > 0 && fits; --left) {
    const auto length = payload.takeValue<std::uint64_t>("a range's size");
    area.ranges.push_back({.size = length, .metadata = takeMetadata(payload)});
    fits = length != 0 && length <= uncovered;
    uncovered -= length;
  }
  if (!fits || uncovered != 0)
    payload.fail("the ranges of the area at " + toString(address) + " do not cover it exactly");
  area.memory = takeDigests(payload, address, size);
  return area;
}

Manifest takeManifest(SnapshotInput &payload) {
  verifyChecksum(payload);
  Manifest manifest;
  for (auto left = takeLimitedCount(payload, GlobalFieldSize, "the number of globals"); left > 0;
       --left) {
    auto [global, size] = takeGlobalField(payload);
    manifest.globals.push_back(
        {.name = std::move(global.name), .memory = takeDigests(payload, global.address, size)});
  }
  for (auto left = takeLimitedCount(payload, AreaFieldSize, "the number of areas"); left > 0;
       --left)
    manifest.areas.push_back(takeArea(payload));
  manifest.args = takeArguments(payload);
  payload.take(sizeof(Digest), "the checksum");
  return manifest;
}

/// A chunk of a diff. The chunks of all globals and areas are numbered through.
struct Change {
  std::uint64_t chunk;
  ChunkKey key;
};
static_assert(sizeof(Change) == 32);

struct ChunkDiff {
  Digest base;
  std::vector<Change> changes;
};

ChunkDiff takeDiff(SnapshotInput &payload) {
  verifyChecksum(payload);
  ChunkDiff diff{.base = payload.takeValue<Digest>("the base's checksum"), .changes = {}};
  for (auto left = payload.takeCount(sizeof(Change), "the number of changes"); left > 0; --left) {
    const auto change = payload.takeValue<Change>("a change");
    if (change.key.length == 0 || change.key.length > ChunkSize ||
        (!diff.changes.empty() && change.chunk <= diff.changes.back().chunk))
      payload.fail("the change to chunk " + std::to_string(change.chunk) + " is impossible");
    diff.changes.push_back(change);
  }
  payload.take(sizeof(Digest), "the checksum");
  return diff;
}

Snapshot snapshotOf(Manifest manifest, const SnapshotInput &payload) {
  Snapshot snapshot = expandFromStore(std::move(manifest), payload.name());
  sortAndCheckEntries(snapshot, payload);
  return snapshot;
}

} // namespace

Snapshot decodeBytesV1000(SnapshotInput &payload) {
  return snapshotOf(takeManifest(payload), payload);
}

Snapshot decodeDiffV1000(SnapshotInput &payload, const Snapshot *base) {
  const ChunkDiff diff = takeDiff(payload);
  expectBase(payload, base);
  if (!base->manifest || digestOf(encodeManifest(*base->manifest)) != diff.base)
    failBase(payload, *base, "is not the snapshot that this diff was made from");
  Manifest manifest = *base->manifest;
  auto change = diff.changes.begin();
  std::uint64_t first = 0;
  for (ChunkedMemory *memory : memoriesOf(manifest)) {
    for (; change != diff.changes.end() && change->chunk - first < memory->digests.size() &&
           change->key.length == ChunkKey::of(*memory, change->chunk - first).length;
         ++change)
      memory->digests[change->chunk - first] = change->key.digest;
    first += memory->digests.size();
  }
  if (change != diff.changes.end())
    payload.fail("its base has no such chunk as number " + std::to_string(change->chunk));
  return snapshotOf(std::move(manifest), payload);
}

std::string encodeBytesV1000(const Snapshot &snapshot) {
  return withChecksum(encodeManifest(manifestOf(snapshot)));
}

std::string encodeDiffV1000(const Snapshot &snapshot, const Snapshot &base) {
  const auto memories = memoriesOf(manifestOf(snapshot));
  Manifest patched = manifestOf(base);
  const Digest identity = digestOf(encodeManifest(patched));
  const auto baseMemories = memoriesOf(patched);
  std::string changes;
  std::uint64_t chunk = 0;
  for (std::size_t at = 0; at < std::min(memories.size(), baseMemories.size()); ++at) {
    const std::vector<Digest> &now = memories[at]->digests;
    const std::vector<Digest> before = std::exchange(baseMemories[at]->digests, now);
    for (std::size_t index = 0; index < std::min(now.size(), before.size()); ++index, ++chunk)
      if (now[index] != before[index])
        changes += encodeValue(Change{.chunk = chunk, .key = ChunkKey::of(*memories[at], index)});
  }
  if (encodeManifest(patched) != encodeManifest(manifestOf(snapshot)))
    throw std::invalid_argument("a diff may differ from its base only in the contents of memory");
  return withChecksum(encodeValue(identity) + encodeWord(changes.size() / sizeof(Change)) +
                      changes);
}

} // namespace detail

ChunkSet chunksOf(const std::string &snapshotPath) {
  SnapshotInput input = SnapshotInput::open(snapshotPath);
  const SnapshotHeader header = SnapshotHeader::parse(input);
  ChunkSet chunks;
  if (header == DiffReaderV1000<AnyVendor>::Layout) {
    for (const detail::Change &change : detail::takeDiff(input).changes)
      chunks.insert(change.key);
  } else if (header != DiffReaderV1<AnyVendor>::Layout) {
    // The snapshot is read in full, so that a damaged header is not taken for a layout without
    // chunks.
    if (const auto manifest = readSnapshot(snapshotPath).manifest)
      for (const ChunkedMemory *memory : memoriesOf(*manifest))
        for (std::uint64_t index = 0; index < memory->digests.size(); ++index)
          chunks.insert(ChunkKey::of(*memory, index));
  }
  std::erase_if(chunks, [](const ChunkKey &key) { return key.isZeros(); });
  return chunks;
}

} // namespace mneme
