#pragma once

#include "recorder/AllocationTable.hpp"
#include "recorder/Vendor.hpp"

namespace mneme::recorder {

/// An allocation, and the parts of it to store: all of it, or one or both of its ends.
struct Reached {
  Allocation allocation;
  std::vector<Extent> parts;
};

/// How close to an allocation's edge a word must point to take some of it, and how much it takes.
constexpr std::uint64_t NearDistance = 4096;
constexpr std::uint64_t NeighbourShare = std::uint64_t{1} << 20;

/// Finds the memory that a kernel can reach from its arguments, its module's globals and the
/// annotated allocations, by following every word that points into an allocation or close to one.
/// Arguments and globals may be packed, so their words count at any offset; elsewhere only aligned
/// words do.
std::vector<Reached> findReachable(const MemoryView &memory,
                                   const std::vector<std::string> &arguments,
                                   const std::vector<GlobalVariable> &globals, Device &device);

std::vector<Reached> everything(const MemoryView &memory);

} // namespace mneme::recorder
