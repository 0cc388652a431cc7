// The input is a snapshot of any layout. A diff is tried on each stored prologue.
#include "Target.hpp"
#include "mneme/MnemeCompare.hpp"
#include "mneme/MnemeSnapshotFormat.hpp"
#include "snapshot/chunks/ChunkedContents.hpp"

#include <filesystem>

namespace mneme::fuzz {
namespace {

const std::vector<Snapshot> &prologues() {
  static const std::vector<Snapshot> all = [] {
    std::vector<Snapshot> found;
    for (const auto &entry : std::filesystem::recursive_directory_iterator(MNEME_FIXTURES))
      if (entry.path().filename().string().starts_with("DeviceState.prologue"))
        found.push_back(readSnapshot(entry.path()));
    require(found.size() >= 2);
    return found;
  }();
  return all;
}

/// Else no changed input would get past the checksum of a chunked layout.
std::string withRightChecksum(std::string_view input) {
  constexpr std::size_t Frame = SnapshotHeader::Size + sizeof(Digest);
  if (input.size() < Frame)
    return std::string(input);
  const Digest digest = digestOf(input.substr(SnapshotHeader::Size, input.size() - Frame));
  return std::string(input.substr(0, input.size() - sizeof digest))
      .append(reinterpret_cast<const char *>(&digest), sizeof digest);
}

void use(const Contents &contents, const Metadata &rule) {
  for (const ByteRange &range : possibleNonZeros(contents))
    require(range.offset + range.size <= contents.size());
  std::string ends(std::min<std::uint64_t>(contents.size(), 300), '\0');
  std::string start = ends;
  contents.read(0, start.data(), start.size());
  contents.read(contents.size() - ends.size(), ends.data(), ends.size());
  require(compareBytes(start.data(), start.data(), start.size(), rule).passed);
  compareBytes(start.data(), ends.data(), start.size(), rule);
}

void open(std::string bytes, const Snapshot &base) try {
  const Snapshot snapshot = SnapshotFormatRegistry<AnyVendor>::read(
      SnapshotInput::fromBytes(base.file, std::move(bytes)), &base);
  DeviceAddress end{};
  for (const Blob &blob : snapshot.blobs) {
    require(blob.address >= end);
    end = blob.address + blob.contents->size();
    require(end >= blob.address);
    use(*blob.contents, blob.metadata);
  }
  for (const Global &global : snapshot.globals)
    use(*global.contents, {});
} catch (const SnapshotError &error) {
  require(*error.what() != '\0');
}

} // namespace
} // namespace mneme::fuzz

int LLVMFuzzerTestOneInput(const std::uint8_t *data, std::size_t size) {
  using namespace mneme::fuzz;
  for (const mneme::Snapshot &base : prologues())
    open(base.manifest ? withRightChecksum(asText(data, size)) : std::string(asText(data, size)),
         base);
  return 0;
}
