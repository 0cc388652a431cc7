#include "snapshot/chunks/ChunkReader.hpp"

#include <cstring>
#include <map>
#include <optional>

namespace mneme {
namespace {

constexpr std::size_t MostOpenPacks = 64;

} // namespace

std::shared_ptr<ChunkReader> ChunkReader::of(const std::filesystem::path &recordDirectory) {
  static std::mutex mutex;
  static std::map<std::filesystem::path, std::weak_ptr<ChunkReader>> readers;
  const std::scoped_lock lock(mutex);
  std::erase_if(readers, [](const auto &entry) { return entry.second.expired(); });
  std::shared_ptr<ChunkReader> reader = readers[recordDirectory].lock();
  if (!reader)
    readers[recordDirectory] = reader = std::make_shared<ChunkReader>(storeIn(recordDirectory));
  return reader;
}

std::shared_ptr<const ChunkReader::Index>
ChunkReader::index(const std::shared_ptr<const Index> &stale) {
  const std::scoped_lock lock(mutex_);
  if (index_ != stale)
    return index_;
  auto fresh = std::make_shared<Index>();
  try {
    fresh->packs = Pack::allIn(store_);
  } catch (const std::system_error &error) {
    throw SnapshotError(store_, "cannot be read: " + error.code().message());
  }
  for (std::size_t pack = 0; pack < fresh->packs.size(); ++pack) {
    try {
      for (const PackEntry &entry : fresh->packs[pack].entries())
        fresh->places.emplace(entry.key, Index::Place{.pack = pack, .offset = entry.offset});
    } catch (const std::exception &error) {
      fresh->problem = std::string(" (") + error.what() + ")";
    }
  }
  openPacks_.clear();
  return index_ = fresh;
}

std::shared_ptr<const FileDescriptor> ChunkReader::open(const Pack &pack) {
  const std::string path = pack.dataPath();
  const std::scoped_lock lock(mutex_);
  if (const auto found = openPacks_.find(path); found != openPacks_.end())
    return found->second;
  if (openPacks_.size() == MostOpenPacks)
    openPacks_.clear();
  return openPacks_[path] = std::make_shared<FileDescriptor>(path, O_RDONLY | O_NONBLOCK);
}

void ChunkReader::closePacks() {
  const std::scoped_lock lock(mutex_);
  openPacks_.clear();
}

void ChunkReader::read(const ChunkKey &key, char *destination) {
  if (key.isZeros()) {
    std::memset(destination, 0, key.length);
    return;
  }
  for (std::shared_ptr<const Index> tried;;) {
    const std::shared_ptr<const Index> current = index(tried);
    std::optional<SnapshotError> failure;
    for (auto [next, end] = current->places.equal_range(key); next != end; ++next) {
      const Pack &pack = current->packs[next->second.pack];
      const PackEntry entry{.key = key, .offset = next->second.offset};
      try {
        if (readEntry(open(pack)->get(), entry, destination))
          return;
        failure.emplace(pack.dataPath(),
                        "is damaged: the chunk at offset " + std::to_string(entry.offset) +
                            " does not match its digest; clean the record, and record it again");
      } catch (const std::system_error &error) {
        failure.emplace(pack.dataPath(), "cannot be read: " + error.code().message());
      }
    }
    // While the packs keep changing, a collection may be moving the chunk.
    if (tried && tried->packs == current->packs)
      throw failure.value_or(SnapshotError(
          store_, "is damaged: a chunk that the snapshot needs is missing" + current->problem +
                      "; move records with `mneme copy` or `mneme move`, which take their chunks"));
    tried = current;
  }
}

} // namespace mneme
