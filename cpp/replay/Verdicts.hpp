/// \file
/// The verdicts on many regions at once, so that a record of many small buffers costs its caller no
/// work for each.
#pragma once

#include "compare/Verdict.hpp"

namespace mneme::replay {

/// Bytes that are judged together, by one rule.
struct Region {
  std::uint64_t size;
  const Rule *rule;
};

/// The bytes of some tiles. They stay valid until the next ones are read.
struct TileBytes {
  const char *expected;
  const char *actual;
  /// Where each tile starts, in both.
  std::span<const std::int64_t> places;
};

/// Reads the first of these tiles, and as many of the following ones as it sees fit.
using ReadTiles = std::function<TileBytes(std::span<const std::uint64_t> numbers)>;

/// The verdict on each region that differs at all, with the region's number.
/// \param tiles The summaries of all regions' tiles, which are numbered through.
/// \throws std::invalid_argument if tiles are missing.
std::vector<std::pair<std::size_t, Difference>> drawVerdicts(std::span<const screen::Summary> tiles,
                                                             std::span<const Region> regions,
                                                             const ReadTiles &read);

} // namespace mneme::replay
