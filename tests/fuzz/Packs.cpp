// The input is the index of a stored pack, and what follows a 0xff 0xff 0xff is the pack instead.
#include "../unit_tests/Support.hpp"
#include "Target.hpp"
#include "mneme/MnemeSnapshotStream.hpp"
#include "snapshot/chunks/ChunkReader.hpp"
#include "snapshot/chunks/ChunkTransfer.hpp"

#include <fstream>

namespace mneme::fuzz {
namespace {

/// Those that can be read.
ChunkSet intactIn(const std::string &directory, const std::vector<PackEntry> &entries) {
  ChunkSet intact;
  ChunkReader reader(storeIn(directory));
  for (const PackEntry &entry : entries) {
    std::string bytes(entry.key.length, 'x');
    try {
      reader.read(entry.key, bytes.data());
    } catch (const SnapshotError &) {
      continue;
    }
    require(ChunkKey::of(bytes) == entry.key);
    if (!entry.key.isZeros())
      intact.insert(entry.key);
  }
  return intact;
}

void useStore(std::string_view index, std::string_view data) {
  const test::TemporaryDirectory source;
  const test::TemporaryDirectory copy;
  std::filesystem::create_directory(storeIn(source.path()));
  const Pack pack = Pack::newIn(storeIn(source.path()));
  std::ofstream(pack.indexPath()) << index;
  std::ofstream(pack.dataPath()) << data;
  std::vector<PackEntry> entries;
  try {
    entries = pack.entries();
  } catch (const SnapshotError &) {
    return;
  }
  // Whatever else the index says, neither a copy nor a collection may lose an intact chunk.
  const ChunkSet intact = intactIn(source.path(), entries);
  const auto ignore = [](std::uint64_t, std::uint64_t) {};
  copyChunks(intact, source.path(), copy.path(), ignore);
  std::set<std::string> packs;
  for (const Pack &each : Pack::allIn(storeIn(source.path())))
    packs.insert(each.name());
  collectChunks(intact, source.path(), packs, 0, ignore);
  require(intactIn(copy.path(), entries) == intact && intactIn(source.path(), entries) == intact);
}

} // namespace
} // namespace mneme::fuzz

int LLVMFuzzerTestOneInput(const std::uint8_t *data, std::size_t size) {
  using namespace mneme;
  static const SnapshotInput stored =
      SnapshotInput::open(Pack::allIn(storeIn(MNEME_FIXTURES "/chunked")).at(0).dataPath());
  const std::string_view input = fuzz::asText(data, size);
  const std::size_t cut = input.find("\xff\xff\xff");
  fuzz::useStore(input.substr(0, cut), cut < size ? input.substr(cut + 3) : stored.rest());
  return 0;
}
