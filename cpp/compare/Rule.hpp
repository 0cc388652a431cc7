/// \file
/// All that can decide how a region is compared. Metadata is the part that a snapshot stores.
#pragma once

#include "mneme/MnemeMetadata.hpp"

namespace mneme {

/// With r replayed and e recorded, an element passes if |r - e| <= atol + rtol * |e|.
struct Tolerance {
  double rtol = 0;
  double atol = 0;
};

struct Rule {
  Metadata metadata;
  /// Only for floats. An element's error is then the share of the tolerance that it takes, so the
  /// metadata's threshold must be 1.
  std::optional<Tolerance> tolerance = std::nullopt;
  /// The type is a guess, so bit patterns that may be integers must match exactly.
  bool guessed = false;
  /// Any contents pass.
  bool ignored = false;
  /// If this is not 0, items of so many bytes may come in any order. It is a multiple of the
  /// element's size, and at most a tile.
  std::uint64_t unorderedSize = 0;
  /// For a guessed f16 or bf16 that may be the other of the two. It must pass as both.
  bool eitherHalf = false;
};

} // namespace mneme
