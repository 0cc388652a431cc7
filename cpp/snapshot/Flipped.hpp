#pragma once

#include "mneme/MnemeSnapshot.hpp"

#include <map>

namespace mneme {

/// By their offsets, ranges of bytes that do not overlap.
using Flips = std::map<std::uint64_t, std::string_view>;

/// The exclusive or of some contents and the flips, whose bytes must outlive the result.
ContentsPtr flipped(ContentsPtr contents, Flips flips);

} // namespace mneme
