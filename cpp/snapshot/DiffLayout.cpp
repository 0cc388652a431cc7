// (Diff,1): for each global and blob of a base, the ranges that changed.
#include "mneme/MnemeSnapshotFormat.hpp"
#include "snapshot/DiffRanges.hpp"
#include "snapshot/Fields.hpp"

#include <map>
#include <utility>

namespace mneme::detail {
namespace {

/// Finds the base's contents for an entry of the diff: null unless name, address and size agree.
class BaseIndex {
public:
  explicit BaseIndex(const Snapshot &base) {
    for (const Global &global : base.globals)
      globals_.emplace(std::pair(global.name, global.address), global.contents);
    for (const Blob &blob : base.blobs)
      blobs_.emplace(blob.address, blob.contents);
  }

  [[nodiscard]] ContentsPtr find(const Global &global, std::uint64_t size) const {
    return lookUp(globals_, std::pair(global.name, global.address), size);
  }
  [[nodiscard]] ContentsPtr find(const Blob &blob, std::uint64_t size) const {
    return lookUp(blobs_, blob.address, size);
  }

private:
  template <class Key>
  static ContentsPtr lookUp(const std::map<Key, ContentsPtr> &map, const Key &key,
                            std::uint64_t size) {
    const auto found = map.find(key);
    return found != map.end() && found->second->size() == size ? found->second : nullptr;
  }

  std::map<std::pair<std::string, DeviceAddress>, ContentsPtr> globals_;
  std::map<DeviceAddress, ContentsPtr> blobs_;
};

std::string extent(DeviceAddress address, std::uint64_t size) {
  return " of " + std::to_string(size) + " bytes at " + toString(address);
}

void expectCount(const SnapshotInput &diff, const Snapshot &base, std::uint64_t inDiff,
                 std::uint64_t inBase, const char *entries) {
  if (inDiff != inBase)
    failBase(diff, base,
             "has " + std::to_string(inBase) + " " + entries + " where the diff has " +
                 std::to_string(inDiff));
}

} // namespace

Snapshot decodeDiffV1(SnapshotInput &payload, const Snapshot *base) {
  expectBase(payload, base);
  const BaseIndex index(*base);
  Snapshot snapshot;
  snapshot.args = base->args;

  const auto globalCount = payload.takeCount(GlobalFieldSize + WordSize, "the number of globals");
  expectCount(payload, *base, globalCount, base->globals.size(), "globals");
  for (std::uint64_t i = 0; i < globalCount; ++i) {
    auto [global, size] = takeGlobalField(payload);
    ContentsPtr before = index.find(global, size);
    if (!before)
      failBase(payload, *base, "has no global " + global.name + extent(global.address, size));
    global.contents = takeRanges(payload, std::move(before));
    snapshot.globals.push_back(std::move(global));
  }

  const auto blobCount =
      payload.takeCount(BlobFieldSize + MetadataFieldSize + WordSize, "the number of buffers");
  expectCount(payload, *base, blobCount, base->blobs.size(), "buffers");
  for (std::uint64_t i = 0; i < blobCount; ++i) {
    auto [blob, size] = takeBlobField(payload);
    ContentsPtr before = index.find(blob, size);
    if (!before)
      failBase(payload, *base, "has no buffer" + extent(blob.address, size));
    blob.metadata = takeMetadata(payload);
    blob.contents = takeRanges(payload, std::move(before));
    snapshot.blobs.push_back(std::move(blob));
  }
  sortAndCheckEntries(snapshot, payload);
  return snapshot;
}

void encodeDiffV1(const Snapshot &snapshot, const Snapshot &base, OutputFile &output) {
  if (snapshot.globals.size() != base.globals.size() || snapshot.blobs.size() != base.blobs.size())
    throw std::invalid_argument("a diff needs as many globals and buffers as its base");
  const BaseIndex index(base);
  const auto appendChanges = [&](const auto &entry) {
    const ContentsPtr before = index.find(entry, entry.contents->size());
    if (!before)
      throw std::invalid_argument("the diff's base has nothing" +
                                  extent(entry.address, entry.contents->size()));
    appendRanges(*entry.contents, *before, output);
  };

  output.appendValue<std::uint64_t>(snapshot.globals.size());
  for (const Global &global : snapshot.globals) {
    output.append(encodeGlobalField(global));
    appendChanges(global);
  }
  output.appendValue<std::uint64_t>(snapshot.blobs.size());
  for (const Blob &blob : snapshot.blobs) {
    output.append(encodeBlobField(blob));
    output.append(encodeMetadata(blob.metadata));
    appendChanges(blob);
  }
}

} // namespace mneme::detail
