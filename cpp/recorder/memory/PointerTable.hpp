/// \file
/// Which allocations a word can lead a kernel to. The CPU and the GPU share it.
#pragma once

#include "snapshot/Portable.hpp"

#include <cstdint>

namespace mneme::recorder {

/// How close to an allocation's edge a word must point to take some of it, and how much it takes.
constexpr std::uint64_t NearDistance = 4096;
constexpr std::uint64_t NeighbourShare = std::uint64_t{1} << 20;

/// Bits that say how much of an allocation is reached.
using Marks = std::uint32_t;
constexpr Marks WholeMark = 1;
constexpr Marks HeadMark = 2;
constexpr Marks TailMark = 4;
/// A word that is the very start of an allocation gives its neighbours their marks shifted by this.
constexpr unsigned BesideStart = 2;

struct Bounds {
  std::uint64_t begin;
  std::uint64_t end;
};

struct PointerTable {
  /// Ascending and disjoint.
  const Bounds *allocations = nullptr;
  std::uint64_t count = 0;
  /// Only words from `lowest` up to, but not including, `lowest + width` can lead anywhere.
  std::uint64_t lowest = 0;
  std::uint64_t width = 0;

  [[nodiscard]] MNEME_SHARED bool mayLead(std::uint64_t word) const {
    return word - lowest < width;
  }

  /// Calls `mark(index, marks)` for each allocation that the word leads to. A word near an edge may
  /// be an end pointer or the base of a one-based array. If it lies in no allocation it can be
  /// nothing else, so the neighbour is taken whole.
  template <class Mark> MNEME_SHARED void follow(std::uint64_t word, const Mark &mark) const {
    std::uint64_t first = 0; // That ends above the word.
    for (std::uint64_t last = count; first < last;) {
      const std::uint64_t middle = (first + last) / 2;
      if (allocations[middle].end > word)
        last = middle;
      else
        first = middle + 1;
    }
    const bool inside = first < count && allocations[first].begin <= word;
    const unsigned shift = inside && allocations[first].begin == word ? BesideStart : 0;
    for (auto index = first; index < count && allocations[index].begin <= word + NearDistance;
         ++index)
      mark(index, inside && index != first ? HeadMark << shift : WholeMark);
    for (auto index = first; index > 0 && word - allocations[index - 1].end <= NearDistance;
         --index)
      mark(index - 1, inside ? TailMark << shift : WholeMark);
  }
};

} // namespace mneme::recorder
