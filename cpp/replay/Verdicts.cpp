#include "replay/Verdicts.hpp"

#include <algorithm>
#include <stdexcept>

namespace mneme::replay {

std::vector<std::pair<std::size_t, Difference>> drawVerdicts(std::span<const screen::Summary> tiles,
                                                             std::span<const Region> regions,
                                                             const ReadTiles &read) {
  std::vector<std::span<const screen::Summary>> tilesOf;
  std::vector<std::uint64_t> needed;
  std::uint64_t first = 0;
  for (const auto &[size, rule] : regions) {
    if (screen::tilesIn(size) > tiles.size() - first)
      throw std::invalid_argument("a verdict needs the summary of every tile");
    tilesOf.push_back(tiles.subspan(first, screen::tilesIn(size)));
    for (const std::uint64_t number : tilesToFetch(tilesOf.back(), size, *rule))
      needed.push_back(first + number);
    first += tilesOf.back().size();
  }

  std::span<const std::uint64_t> unread = needed;
  TileBytes batch{};
  const FetchTile fetchNext = [&](std::uint64_t /*offset*/, std::uint64_t size, char *expected,
                                  char *actual) {
    if (batch.places.empty())
      batch = read(unread);
    std::copy_n(batch.expected + batch.places.front(), size, expected);
    std::copy_n(batch.actual + batch.places.front(), size, actual);
    batch.places = batch.places.subspan(1);
    unread = unread.subspan(1);
  };

  std::vector<std::pair<std::size_t, Difference>> found;
  for (std::size_t number = 0; number < regions.size(); ++number) {
    const auto &[size, rule] = regions[number];
    const Difference difference = drawVerdict(tilesOf[number], size, *rule, fetchNext);
    if (!difference.passed || difference.worst)
      found.emplace_back(number, difference);
  }
  return found;
}

} // namespace mneme::replay
