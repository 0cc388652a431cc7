#pragma once

#include "recorder/memory/Scanner.hpp"
#include "recorder/memory/TextureSearch.hpp"

namespace mneme::recorder {

/// An allocation, and the parts of it to store: all of it but its aliases, one or both of its ends,
/// or, of foreign memory, none.
struct Reached {
  Allocation allocation;
  std::vector<Extent> parts;
  /// A pointer leads into it, and not just to a neighbour.
  bool isPointedTo = true;
};

/// Finds the memory that a kernel can reach from its arguments, its module's globals and the
/// annotated allocations, by following every word that points into an allocation or close to one.
/// Arguments and globals may be packed, so their words count at any offset; elsewhere only aligned
/// words do. The handle of a texture leads to its texels. The scanner must be new.
std::vector<Reached> findReachable(const MemoryView &memory,
                                   const std::vector<std::string> &arguments,
                                   const std::vector<GlobalVariable> &globals,
                                   TextureSearch &textures, Scanner &scanner);

std::vector<Reached> everything(const MemoryView &memory);

} // namespace mneme::recorder
