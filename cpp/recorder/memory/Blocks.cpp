#include "recorder/memory/Blocks.hpp"

#include <algorithm>

namespace mneme::recorder {

std::span<const Extent> overlapping(Extent extent, std::span<const Extent> extents) {
  const auto first = std::ranges::upper_bound(extents, extent.begin, {}, &Extent::end);
  return {first, std::ranges::lower_bound(first, extents.end(), extent.end, {}, &Extent::begin)};
}

std::vector<Allocation> cutIntoBlocks(const MemoryView &memory, std::span<const Extent> segments,
                                      std::span<const Extent> blocks) {
  std::vector<Allocation> pieces;
  for (const Allocation &whole : memory.allocations) {
    DeviceAddress done = whole.extent.begin;
    const auto take = [&](Extent extent, bool isBlock) {
      Allocation piece = whole;
      piece.extent = {.begin = std::max(extent.begin, done),
                      .end = std::min(extent.end, whole.extent.end)};
      piece.isBlock = isBlock;
      if (piece.extent.begin < piece.extent.end)
        pieces.push_back(piece);
    };
    const bool isMappedTwice = std::ranges::any_of(memory.aliases, [&](const Alias &alias) {
      const auto isInside = [&](DeviceAddress at) { return done <= at && at < whole.extent.end; };
      return isInside(alias.extent.begin) || isInside(alias.original);
    });
    for (const Extent segment :
         overlapping(whole.extent, isMappedTwice ? segments.first(0) : segments)) {
      take({.begin = done, .end = segment.begin}, false);
      for (const Extent block : overlapping(segment, blocks))
        take(block, true);
      done = segment.end;
    }
    take(whole.extent, false);
  }
  return pieces;
}

} // namespace mneme::recorder
