#pragma once

#include "recorder/memory/AllocationTable.hpp"

namespace mneme::recorder {

/// The view's allocations, with those parts that lie in a framework's `segments` replaced by its
/// live `blocks`. Both lists ascend. Memory that is mapped twice stays whole.
std::vector<Allocation> cutIntoBlocks(const MemoryView &memory, std::span<const Extent> segments,
                                      std::span<const Extent> blocks);

/// Those of the ascending extents that share a byte with `extent`.
std::span<const Extent> overlapping(Extent extent, std::span<const Extent> extents);

} // namespace mneme::recorder
