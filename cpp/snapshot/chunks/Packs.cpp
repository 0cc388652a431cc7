#include "snapshot/chunks/Packs.hpp"

#include "mneme/MnemeSnapshotStream.hpp"
#include "snapshot/FileDescriptor.hpp"

#include <random>
#include <set>

namespace mneme {
namespace {

namespace fs = std::filesystem;

/// The magic, and version 1.
constexpr std::string_view IndexHeader{"MNEMEIDX\1\0\0\0\0\0\0\0", 16};
constexpr std::string_view ScratchPrefix = "scratch-";

} // namespace

fs::path storeIn(const fs::path &recordDirectory) { return recordDirectory / "mneme-chunks"; }

std::string collectionIn(const fs::path &store) {
  for (const fs::directory_entry &entry : fs::directory_iterator(store))
    if (std::string name = entry.path().filename(); name.starts_with(".mneme-collecting."))
      return name;
  return {};
}

std::vector<Pack> Pack::allIn(const fs::path &store) {
  std::set<Pack> packs;
  if (fs::is_directory(store))
    for (fs::path path : fs::directory_iterator(store))
      if (path.extension() == ".pack" || path.extension() == ".index")
        packs.insert(Pack(path.replace_extension()));
  return {packs.begin(), packs.end()};
}

Pack Pack::newIn(const fs::path &store, bool isScratch) {
  std::random_device random;
  std::string name;
  while (name.size() < 24)
    name += "0123456789abcdef"[random() % 16];
  return Pack(store / (isScratch ? std::string(ScratchPrefix) + name : name));
}

bool Pack::isScratch() const { return name().starts_with(ScratchPrefix); }

std::uint64_t Pack::dataSize() const {
  std::error_code error;
  const std::uint64_t size = fs::file_size(dataPath(), error);
  return error ? 0 : size;
}

std::vector<PackEntry> Pack::entries() const {
  if (!fs::exists(indexPath()))
    return {};
  SnapshotInput index = SnapshotInput::open(indexPath());
  if (index.rest().size() < IndexHeader.size()) // Its writer was interrupted.
    return {};
  if (index.take(IndexHeader.size(), "the header") != IndexHeader)
    index.fail("is damaged, or was written by a newer Mneme");
  const std::uint64_t size = dataSize();
  std::vector<PackEntry> entries;
  while (index.rest().size() >= sizeof(PackEntry)) {
    const auto entry = index.takeValue<PackEntry>("an entry");
    if (entry.key.length <= ChunkSize && entry.offset <= size &&
        entry.key.length <= size - entry.offset)
      entries.push_back(entry);
  }
  return entries;
}

bool Pack::isSettled() const {
  std::error_code noData;
  std::error_code noIndex;
  return fs::last_write_time(dataPath(), noData) <= fs::last_write_time(indexPath(), noIndex) &&
         !noData && !noIndex;
}

void Pack::appendEntries(std::span<const PackEntry> entries, std::uint64_t earlier) const {
  std::string bytes(earlier == 0 ? IndexHeader : "");
  bytes.append(reinterpret_cast<const char *>(entries.data()), entries.size_bytes());
  FileDescriptor index(indexPath(), O_WRONLY | (earlier == 0 ? O_CREAT | O_EXCL : 0));
  writeAt(index.get(), bytes, earlier == 0 ? 0 : IndexHeader.size() + (earlier * sizeof(PackEntry)),
          indexPath());
  index.closeAfterWriting(indexPath());
}

void Pack::sync() const {
  for (const std::string &path : {dataPath(), indexPath()})
    if (fs::is_regular_file(path))
      syncToDisk(path);
}

void Pack::remove() const {
  fs::remove(indexPath());
  fs::remove(dataPath());
}

bool readEntry(int descriptor, const PackEntry &entry, char *destination) {
  for (std::uint64_t done = 0; done < entry.key.length;) {
    const ssize_t count = ::pread(descriptor, destination + done, entry.key.length - done,
                                  static_cast<off_t>(entry.offset + done));
    if (count > 0)
      done += static_cast<std::uint64_t>(count);
    else if (count == 0 || errno != EINTR)
      return false;
  }
  return ChunkKey::of({destination, entry.key.length}) == entry.key;
}

} // namespace mneme
