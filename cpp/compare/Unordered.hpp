/// \file
/// Pairs up the items of two arrays whose order does not matter.
#pragma once

#include "compare/Rule.hpp"

#include <span>
#include <vector>

namespace mneme {

/// The offsets of an expected item and of the actual one that stands for it.
struct ItemPair {
  std::uint64_t expected;
  std::uint64_t actual;
};

/// Pairs the items in sorted order, and returns the pairs in the order of the actual items. Under a
/// rule that allows no error, items that have an identical counterpart are left out.
/// \param expected,actual The same number of items, of `rule.unorderedSize` bytes each.
std::vector<ItemPair> pairItems(std::span<const char> expected, std::span<const char> actual,
                                const Rule &rule);

} // namespace mneme
