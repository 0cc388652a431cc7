/// \file
/// Virtual memory that is mapped more than once.
#pragma once

#include "recorder/memory/AnnotationMap.hpp"

#include <span>
#include <vector>

namespace mneme::recorder {

/// Addresses that show a block of physical memory, from `offset` in it on.
struct Mapping {
  Extent extent;
  std::uint64_t block;
  std::uint64_t offset;
};

/// Addresses that show the same memory as lower ones do. A record holds the bytes only there.
struct Alias {
  Extent extent;
  DeviceAddress original;
};

/// The mappings ascend, and so does the result. No original lies in an alias.
std::vector<Alias> aliasesAmong(std::span<const Mapping> mappings);
/// Those of the ascending aliases that start in the extent.
std::span<const Alias> aliasesIn(Extent extent, std::span<const Alias> aliases);

} // namespace mneme::recorder
