#include "snapshot/chunks/ChunkTransfer.hpp"

#include "snapshot/chunks/ChunkReader.hpp"
#include "snapshot/chunks/ChunkWriter.hpp"

namespace mneme {
namespace {

namespace fs = std::filesystem;

/// Chunks between two reports of progress.
constexpr std::size_t BatchChunks = 512;
constexpr std::size_t ChunksPerThread = 32;

/// Reads the chunks in parallel, and adds them to the writer's first lane.
void rewrite(std::span<const ChunkKey> keys, ChunkReader &reader, ChunkWriter &writer,
             const std::function<void(std::uint64_t)> &advance) {
  std::string buffer(std::min(keys.size(), BatchChunks) * ChunkSize, '\0');
  std::vector<Chunk> batch;
  for (; !keys.empty(); keys = keys.subspan(batch.size())) {
    batch.clear();
    std::uint64_t size = 0;
    for (const ChunkKey &key : keys.first(std::min(keys.size(), BatchChunks))) {
      batch.push_back({.key = key, .bytes = &buffer[size]});
      size += key.length;
    }
    forEachInParallel(batch.size(), ChunksPerThread, [&](std::size_t index) {
      reader.read(batch[index].key, &buffer[batch[index].bytes - buffer.data()]);
    });
    writer.add(0, batch);
    advance(size);
  }
  writer.commit();
}

/// Removes from `wanted` the chunks that the pack holds intact.
void dropIntact(const Pack &pack, std::vector<PackEntry> entries, ChunkSet &wanted) {
  std::erase_if(entries, [&](const PackEntry &entry) { return !wanted.contains(entry.key); });
  if (entries.empty())
    return;
  const FileDescriptor file(pack.dataPath(), O_RDONLY | O_NONBLOCK);
  std::mutex mutex;
  forEachInParallel(entries.size(), ChunksPerThread, [&](std::size_t index) {
    std::array<char, ChunkSize> bytes;
    if (readEntry(file.get(), entries[index], bytes.data())) {
      const std::scoped_lock lock(mutex);
      wanted.erase(entries[index].key);
    }
  });
}

/// Takes out of `wanted` the chunks among `entries`, in the order in which they lie.
void takeInOrder(const std::vector<PackEntry> &entries, ChunkSet &wanted,
                 std::vector<ChunkKey> &taken) {
  for (const PackEntry &entry : entries)
    if (wanted.erase(entry.key) != 0)
      taken.push_back(entry.key);
}

/// An index that cannot be read gives nothing; a chunk that only it has then shows as missing.
std::vector<PackEntry> readableEntries(const Pack &pack) {
  try {
    return pack.entries();
  } catch (const SnapshotError &) {
    return {};
  }
}

auto counterFor(const Progress &progress, std::uint64_t total) {
  return [&progress, total, done = std::uint64_t{0}](std::uint64_t bytes) mutable {
    progress(done += bytes, total);
  };
}

} // namespace

std::uint64_t bytesIn(const ChunkSet &chunks) {
  std::uint64_t bytes = 0;
  for (const ChunkKey &key : chunks)
    bytes += key.length;
  return bytes;
}

void syncChunks(const fs::path &directory) {
  const std::vector<Pack> packs = Pack::allIn(storeIn(directory));
  forEachInParallel(packs.size(), 1, [&](std::size_t index) { packs[index].sync(); });
  if (!packs.empty())
    for (const fs::path &path : {storeIn(directory), directory})
      syncToDisk(path);
}

void copyChunks(const ChunkSet &chunks, const fs::path &source, const fs::path &destination,
                const Progress &progress) {
  if (chunks.empty())
    return;
  ChunkSet wanted = chunks;
  for (const Pack &pack : Pack::allIn(storeIn(destination)))
    dropIntact(pack, readableEntries(pack), wanted);
  const std::function<void(std::uint64_t)> advance = counterFor(progress, bytesIn(wanted));

  std::vector<ChunkKey> keys;
  for (const Pack &pack : Pack::allIn(storeIn(source)))
    takeInOrder(readableEntries(pack), wanted, keys);
  keys.insert(keys.begin(), wanted.begin(), wanted.end()); // Missing, as the reader will say.
  ChunkReader reader(storeIn(source));
  ChunkWriter writer(destination);
  rewrite(keys, reader, writer, advance);
  syncChunks(destination);
}

void collectChunks(const ChunkSet &needed, const fs::path &directory,
                   const std::set<std::string> &packs, double toleratedWaste,
                   const Progress &progress) {
  const fs::path store = storeIn(directory);
  using Listed = std::pair<Pack, std::vector<PackEntry>>;
  std::vector<Listed> staying;
  std::vector<Listed> leaving;
  ChunkSet missing = needed;
  ChunkSet moving;
  for (const Pack &pack : Pack::allIn(store)) {
    std::vector<PackEntry> entries = pack.entries();
    std::erase_if(entries, [&](const PackEntry &entry) { return !needed.contains(entry.key); });
    std::uint64_t used = 0;
    for (const PackEntry &entry : entries) {
      used += entry.key.length;
      missing.erase(entry.key);
    }
    if (!packs.contains(pack.name()))
      continue;
    const auto size = static_cast<double>(pack.dataSize());
    const bool stays = used != 0 && size - static_cast<double>(used) <= toleratedWaste * size;
    for (const PackEntry &entry : entries)
      if (!stays)
        moving.insert(entry.key);
    (stays ? staying : leaving).emplace_back(pack, std::move(entries));
  }
  if (!missing.empty())
    throw SnapshotError(store, "is damaged: it lacks chunks that a snapshot needs");

  for (const auto &[pack, entries] : staying)
    dropIntact(pack, entries, moving);
  const std::function<void(std::uint64_t)> advance = counterFor(progress, bytesIn(moving));
  // Packs are rewritten one at a time and the emptiest first, so that a nearly full disk can be
  // cleaned.
  std::ranges::sort(leaving, {}, [](const Listed &listed) { return listed.second.size(); });
  ChunkReader reader(store);
  for (const auto &[pack, entries] : leaving) {
    if (!entries.empty()) {
      std::vector<ChunkKey> keys;
      takeInOrder(entries, moving, keys);
      ChunkWriter writer(directory);
      rewrite(keys, reader, writer, advance);
      syncChunks(directory);
      reader.closePacks();
    }
    pack.remove();
  }
}

} // namespace mneme
