#pragma once

#include "compare/Screen.hpp"
#include "mneme/MnemeCompare.hpp"

#include <functional>
#include <span>
#include <vector>

namespace mneme {

/// Fills both arrays with `size` bytes of the compared buffers, from `offset` on.
using FetchTile =
    std::function<void(std::uint64_t offset, std::uint64_t size, char *expected, char *actual)>;

/// The ascending numbers of the tiles whose summaries are not enough for a verdict on `size` bytes:
/// those with the first bad and the worst element, with errors that a double cannot hold, or with
/// bytes after the last whole element. Under an unordered rule, all from the first that differs to
/// the last.
/// \throws std::invalid_argument if `rule` names no element type, or tiles are missing.
std::vector<std::uint64_t> tilesToFetch(std::span<const screen::Summary> tiles, std::uint64_t size,
                                        const Rule &rule);

/// The verdict on `size` bytes. It fetches exactly the tiles of tilesToFetch, in their order.
Difference drawVerdict(std::span<const screen::Summary> tiles, std::uint64_t size, const Rule &rule,
                       const FetchTile &fetch);

} // namespace mneme
