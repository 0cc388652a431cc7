/// \file
/// Compares replayed bytes with recorded ones under a rule. docs/rules.md states the rules.
#pragma once

#include "mneme/MnemeMetadata.hpp"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <variant>

namespace mneme {

/// An element's value, without loss.
using ElementValue = std::variant<std::uint64_t, std::int64_t, double>;

struct WorstElement {
  std::uint64_t offset = 0; ///< In bytes.
  ElementValue expected;
  ElementValue actual;
};

struct Difference {
  bool passed = true;
  /// What the threshold bounds. Infinite if a pair can match under no threshold: a non-finite
  /// value against another, or a changed byte after the last whole element.
  double error = 0;
  /// Elements over the threshold. Where a sum (L1, L2) is over it, all that add to the sum.
  std::uint64_t badCount = 0;
  /// In bytes.
  std::optional<std::uint64_t> firstBadOffset;
  /// The first element with the largest error, unless all match.
  std::optional<WorstElement> worst;
};

/// Neither pointer needs to be aligned.
/// \throws std::invalid_argument if `rule` names no element type.
Difference compareBytes(const void *expected, const void *actual, std::size_t size,
                        const Metadata &rule);

} // namespace mneme
