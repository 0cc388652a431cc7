#include "recorder/memory/Aliases.hpp"

#include <algorithm>
#include <map>

namespace mneme::recorder {

std::vector<Alias> aliasesAmong(std::span<const Mapping> mappings) {
  std::vector<Alias> aliases;
  // For each block, the first addresses that showed each part of it, by the part's end offset.
  std::map<std::uint64_t, std::map<std::uint64_t, Extent>> originals;
  for (const auto &[extent, block, offset] : mappings) {
    std::map<std::uint64_t, Extent> &parts = originals[block];
    for (DeviceAddress here = extent.begin; here < extent.end;) {
      const std::uint64_t at = offset + (here - extent.begin);
      const auto next = parts.upper_bound(at);
      Extent piece{.begin = here, .end = extent.end};
      const std::uint64_t nextStart =
          next == parts.end() ? at + piece.size() : next->first - next->second.size();
      if (nextStart <= at) {
        piece.end = std::min(piece.end, here + (next->first - at));
        aliases.push_back({.extent = piece, .original = next->second.begin + (at - nextStart)});
      } else {
        piece.end = std::min(piece.end, here + (nextStart - at));
        parts[at + piece.size()] = piece;
      }
      here = piece.end;
    }
  }
  return aliases;
}

std::span<const Alias> aliasesIn(Extent extent, std::span<const Alias> aliases) {
  const auto start = [](const Alias &alias) { return alias.extent.begin; };
  return {std::ranges::lower_bound(aliases, extent.begin, {}, start),
          std::ranges::lower_bound(aliases, extent.end, {}, start)};
}

} // namespace mneme::recorder
