/// \file
/// Finds the races in a log: pairs of accesses by two threads to one byte, of which at least one
/// writes, and which nothing orders.
#pragma once

#include "replay/Ordering.hpp"

#include <vector>

namespace mneme::replay {

enum class Cause : std::uint8_t {
  /// Nothing orders two lanes of a warp, two warps of a block, or two blocks.
  Lanes,
  Warps,
  Blocks,
  /// The first thread signals to the second, and a fence before that would order them.
  Fence,
  /// Both are atomics of different blocks, and one is atomic only within its own.
  Scope,
};

struct Conflict {
  Time first;
  Time second;
  /// The first of the bytes that they share, in their line, and the one after the last.
  unsigned start;
  unsigned stop;
  Cause cause;
};

/// A group has the conflicts of one pair of instructions and one cause, on different bytes. The
/// groups are in the order of the log.
///
/// These are no conflicts: stores of equal values; volatile and atomic accesses to a flag; the load
/// that starts a loop of `atomicCAS`; and the store with which a block resets a counter that it has
/// used.
std::vector<std::vector<Conflict>> findConflicts(const AccessLog &log);

} // namespace mneme::replay
