#include "snapshot/chunks/Chunk.hpp"
#include "snapshot/chunks/Xxh3.hpp"

#include <cstring>

namespace mneme {
namespace {

constexpr xxh3::Keys Keys = xxh3::makeKeys();
using AllLanes = xxh3::Lanes<xxh3::Accumulators>;

MNEME_VECTORISED void addBlocks(AllLanes &lanes, const char *bytes, std::uint64_t count,
                                bool last) {
  AllLanes inRegisters = lanes;
  for (const char *end = bytes + (count * xxh3::BlockSize); bytes != end; bytes += xxh3::BlockSize)
    inRegisters.addBlock(
        [bytes](unsigned stripe) {
          AllLanes::Words words;
          std::memcpy(words.data(), bytes + (stripe * xxh3::StripeSize), sizeof words);
          return words;
        },
        last);
  lanes = inRegisters;
}

} // namespace

Digest digestOf(std::string_view bytes) {
  const std::uint64_t leading = xxh3::blocksIn(bytes.size()) - 1;
  std::array<char, xxh3::BlockSize> last{};
  bytes.copy(last.data(), last.size(), leading * xxh3::BlockSize);
  AllLanes lanes(Keys, 0);
  addBlocks(lanes, bytes.data(), leading, false);
  addBlocks(lanes, last.data(), 1, true);
  return xxh3::finish(lanes.share(), bytes.size());
}

bool ChunkKey::isZeros() const {
  static const auto byBlocks = [] {
    const std::string zeros(ChunkSize, '\0');
    std::array<Digest, ChunkSize / xxh3::BlockSize> digests;
    for (std::size_t index = 0; index < digests.size(); ++index)
      digests.at(index) = digestOf({zeros.data(), (index + 1) * xxh3::BlockSize});
    return digests;
  }();
  return digest == byBlocks.at(xxh3::blocksIn(length) - 1);
}

} // namespace mneme
