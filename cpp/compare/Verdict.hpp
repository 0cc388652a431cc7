#pragma once

#include "compare/Screen.hpp"
#include "mneme/MnemeCompare.hpp"

#include <functional>
#include <span>

namespace mneme {

/// Fills both arrays with `size` bytes of the compared buffers, from `offset` on.
using FetchTile =
    std::function<void(std::uint64_t offset, std::uint64_t size, char *expected, char *actual)>;

/// The verdict on `size` bytes, from the summary of each tile. It fetches only the tiles that hold
/// the first bad and the worst element, and those whose errors a double cannot hold.
/// \throws std::invalid_argument if `rule` names no element type, or tiles are missing.
Difference drawVerdict(std::span<const screen::Summary> tiles, std::uint64_t size,
                       const Metadata &rule, const FetchTile &fetch);

} // namespace mneme
