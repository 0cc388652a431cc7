#include "snapshot/chunks/ChunkedContents.hpp"

#include "snapshot/chunks/ChunkReader.hpp"

namespace mneme {
namespace {

class StoredContents final : public Contents {
public:
  StoredContents(std::shared_ptr<const ChunkedMemory> memory, ByteRange range,
                 std::shared_ptr<ChunkReader> reader)
      : memory_(std::move(memory)), range_(range), reader_(std::move(reader)) {}
  [[nodiscard]] std::uint64_t size() const override { return range_.size; }

  [[nodiscard]] bool isCutLike(const StoredContents &other) const {
    return range_.offset == other.range_.offset && memory_->size == other.memory_->size;
  }

  [[nodiscard]] std::vector<ByteRange> changesTo(const StoredContents &other) const {
    return chunksWhere([&](std::uint64_t index) {
      return memory_->digests[index] != other.memory_->digests[index];
    });
  }

  [[nodiscard]] std::vector<ByteRange> nonZeros() const {
    return chunksWhere(
        [&](std::uint64_t index) { return !ChunkKey::of(*memory_, index).isZeros(); });
  }

private:
  template <class Test> [[nodiscard]] std::vector<ByteRange> chunksWhere(const Test &test) const {
    std::vector<ByteRange> found;
    forEachChunk(0, size(), [&](std::uint64_t index, std::uint64_t /*within*/, ByteRange part) {
      if (!test(index))
        return;
      if (!found.empty() && found.back().offset + found.back().size == part.offset)
        found.back().size += part.size;
      else
        found.push_back(part);
    });
    return found;
  }

  /// Visits each chunk's part of a range: the chunk's number, the offset in it, and the part.
  template <class Visit>
  void forEachChunk(std::uint64_t offset, std::uint64_t length, const Visit &visit) const {
    for (const std::uint64_t end = offset + length; offset < end;) {
      const std::uint64_t at = range_.offset + offset;
      const ByteRange part{.offset = offset,
                           .size = std::min(ChunkSize - (at % ChunkSize), end - offset)};
      visit(at / ChunkSize, at % ChunkSize, part);
      offset += part.size;
    }
  }

  void fetch(std::uint64_t offset, void *destination, std::size_t length) const override {
    forEachChunk(offset, length, [&](std::uint64_t index, std::uint64_t within, ByteRange part) {
      const ChunkKey key = ChunkKey::of(*memory_, index);
      char *target = static_cast<char *>(destination) + (part.offset - offset);
      if (part.size == key.length) {
        reader_->read(key, target);
      } else {
        std::string whole(key.length, '\0');
        reader_->read(key, whole.data());
        whole.copy(target, part.size, within);
      }
    });
  }

  std::shared_ptr<const ChunkedMemory> memory_;
  ByteRange range_;
  std::shared_ptr<ChunkReader> reader_;
};

} // namespace

Snapshot expand(const Manifest &manifest, const ContentsOf &contentsOf) {
  Snapshot snapshot;
  snapshot.args = manifest.args;
  for (const auto &[name, memory] : manifest.globals)
    snapshot.globals.push_back(
        {.name = name, .address = memory.address, .contents = contentsOf(memory, 0, memory.size)});
  for (const ChunkedArea &area : manifest.areas) {
    std::uint64_t offset = 0;
    for (const auto &[size, metadata] : area.ranges) {
      snapshot.blobs.push_back({.address = area.memory.address + offset,
                                .reservedSize = size,
                                .metadata = metadata,
                                .contents = contentsOf(area.memory, offset, size),
                                .kind = area.kind});
      offset += size;
    }
  }
  return snapshot;
}

Snapshot expandFromStore(Manifest manifest, const std::string &snapshotPath) {
  namespace fs = std::filesystem;
  const auto owner = std::make_shared<const Manifest>(std::move(manifest));
  const auto reader =
      ChunkReader::of(fs::weakly_canonical(fs::absolute(snapshotPath)).parent_path());
  Snapshot snapshot = expand(*owner, [&](const ChunkedMemory &memory, std::uint64_t offset,
                                         std::uint64_t size) {
    return std::make_shared<StoredContents>(std::shared_ptr<const ChunkedMemory>(owner, &memory),
                                            ByteRange{.offset = offset, .size = size}, reader);
  });
  snapshot.manifest = owner;
  return snapshot;
}

std::vector<ByteRange> possibleChanges(const Contents &before, const Contents &after) {
  if (&before == &after)
    return {};
  const auto *first = dynamic_cast<const StoredContents *>(&before);
  const auto *second = dynamic_cast<const StoredContents *>(&after);
  if (first != nullptr && second != nullptr && first->isCutLike(*second))
    return first->changesTo(*second);
  return {{.offset = 0, .size = after.size()}};
}

std::vector<ByteRange> possibleNonZeros(const Contents &contents) {
  if (const auto *stored = dynamic_cast<const StoredContents *>(&contents))
    return stored->nonZeros();
  return {{.offset = 0, .size = contents.size()}};
}

} // namespace mneme
