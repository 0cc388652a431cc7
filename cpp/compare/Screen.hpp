/// \file
/// The fast half of a comparison, which the CPU and the GPU share. It sums up the errors of each
/// tile of a buffer in four numbers, and Compare.cpp draws the verdict from those.
///
/// Both take the same steps in the same order, so their summaries are equal to the bit. That needs
/// a compiler that fuses no multiplication with an addition.
#pragma once

#include "mneme/MnemeMetadata.hpp"
#include "snapshot/Portable.hpp"

#include <cstring>
#include <limits>
#include <type_traits>

namespace mneme::screen {

/// A multiple of every element size.
constexpr std::uint64_t TileSize = std::uint64_t{64} << 10;
/// Element i of a tile is added to lane i % Lanes. Then the upper half of the lanes is added to the
/// lower, until one is left.
constexpr unsigned Lanes = 32;

constexpr double SmallestDivisor = 1e-12;
constexpr double Infinity = std::numeric_limits<double>::infinity();
constexpr double LargestFinite = std::numeric_limits<double>::max();

constexpr std::uint64_t tilesIn(std::uint64_t size) { return (size + TileSize - 1) / TileSize; }

/// The counts are doubles too, so that all four fit the same vector instructions.
struct Summary {
  double largest = 0;
  /// The sum of the finite errors, or of their squares.
  double sum = 0;
  double differing = 0;
  double over = 0;

  MNEME_SHARED void add(const Summary &other) {
    largest = other.largest > largest ? other.largest : largest;
    sum += other.sum;
    differing += other.differing;
    over += other.over;
  }
};

struct Rule {
  /// An error above this is over the threshold.
  double limit = 0;
  BuiltinDType type = BuiltinDType::U8;
  bool relative = false;
  bool squared = false;
};

inline Rule ruleOf(const Metadata &metadata) {
  const double limit = metadata.threshold < LargestFinite ? metadata.threshold : LargestFinite;
  return {.limit = metadata.threshold >= 0 ? limit : 0,
          .type = metadata.builtin,
          .relative = metadata.threshold_kind == ThresholdKind::Relative,
          .squared = metadata.norm == Norm::L2};
}

struct Half {
  std::uint16_t bits;
};
struct BrainFloat {
  std::uint16_t bits;
};

MNEME_SHARED float floatFromBits(std::uint32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

MNEME_SHARED double widen(Half value) {
  const std::uint32_t magnitude = value.bits & 0x7fffU;
  const std::uint32_t bias = magnitude >= 0x7c00 ? 0xffU - 0x1fU : 127U - 15U;
  const float normal = floatFromBits((magnitude << 13) + (bias << 23));
  const float subnormal = static_cast<float>(static_cast<int>(magnitude)) * 0x1p-24F;
  const float positive = magnitude < 0x400 ? subnormal : normal;
  return magnitude == value.bits ? positive : -positive;
}
MNEME_SHARED double widen(BrainFloat value) {
  return floatFromBits(std::uint32_t{value.bits} << 16);
}
/// Converts to the widest type of the same kind, which loses nothing.
template <class T> MNEME_SHARED auto widen(T value) {
  if constexpr (std::is_floating_point_v<T>)
    return double{value};
  else if constexpr (std::is_signed_v<T>)
    return std::int64_t{value};
  else
    return std::uint64_t{value};
}

MNEME_SHARED double magnitudeOf(double value) { return __builtin_fabs(value); }

MNEME_SHARED double relativeTo(double expected, double distance) {
  const double divisor = magnitudeOf(expected);
  return distance / (divisor > SmallestDivisor ? divisor : SmallestDivisor);
}

template <class Integer> MNEME_SHARED std::uint64_t distanceOf(Integer one, Integer other) {
  // NOLINTBEGIN(bugprone-signed-char-misuse): the sign must extend.
  const auto first = static_cast<std::uint64_t>(one);
  const auto second = static_cast<std::uint64_t>(other);
  // NOLINTEND(bugprone-signed-char-misuse)
  return one > other ? first - second : second - first;
}

/// The error of one element. A result that is not finite may be wrong, so errorOf() checks it.
template <bool Relative, class T> MNEME_SHARED double plainErrorOf(T expected, T actual) {
  double recorded = 0;
  double distance = 0;
  if constexpr (std::is_integral_v<T>) {
    recorded = static_cast<double>(expected);
    distance = sizeof(T) < 8 ? magnitudeOf(static_cast<double>(actual) - recorded)
                             : static_cast<double>(distanceOf(expected, actual));
  } else {
    recorded = widen(expected);
    distance = magnitudeOf(widen(actual) - recorded);
  }
  return Relative ? relativeTo(recorded, distance) : distance;
}

/// Infinite for a pair that no threshold admits, and LargestFinite where the error overflows.
template <bool Relative, class T> MNEME_SHARED double errorOf(T expected, T actual) {
  double error = plainErrorOf<Relative>(expected, actual);
  if constexpr (std::is_integral_v<T>) {
    return error;
  } else {
    const double recorded = widen(expected);
    const double replayed = widen(actual);
    double unbounded = Infinity;
    if constexpr (std::is_same_v<T, double>) {
      unbounded = magnitudeOf(recorded) <= LargestFinite ? LargestFinite : Infinity;
      unbounded = magnitudeOf(replayed) <= LargestFinite ? unbounded : Infinity;
    }
    // Only a NaN differs from itself.
    const double unlessBothNan = replayed != replayed ? 0 : Infinity;
    unbounded = recorded != recorded ? unlessBothNan : unbounded;
    error = error <= LargestFinite ? error : unbounded;
    return recorded == replayed ? 0 : error;
  }
}

/// If the error is not finite, the summary's sum is not finite either.
MNEME_SHARED Summary plainSummaryOf(double error, const Rule &rule) {
  return {.largest = error,
          .sum = error * (rule.squared ? error : 1),
          .differing = error > 0 ? 1.0 : 0.0,
          .over = error > rule.limit ? 1.0 : 0.0};
}

MNEME_SHARED Summary summaryOf(double error, const Rule &rule) {
  Summary summary = plainSummaryOf(error, rule);
  summary.sum = error <= LargestFinite ? summary.sum : 0;
  return summary;
}

/// Calls `visit` with a value of the C++ type behind a known `type`.
template <class Visit> MNEME_SHARED auto withType(BuiltinDType type, const Visit &visit) {
  switch (type) {
  case BuiltinDType::U8:
    break;
  case BuiltinDType::I8:
    return visit(std::int8_t{});
  case BuiltinDType::U16:
    return visit(std::uint16_t{});
  case BuiltinDType::I16:
    return visit(std::int16_t{});
  case BuiltinDType::U32:
    return visit(std::uint32_t{});
  case BuiltinDType::I32:
    return visit(std::int32_t{});
  case BuiltinDType::U64:
    return visit(std::uint64_t{});
  case BuiltinDType::I64:
    return visit(std::int64_t{});
  case BuiltinDType::F16:
    return visit(Half{});
  case BuiltinDType::BF16:
    return visit(BrainFloat{});
  case BuiltinDType::F32:
    return visit(float{});
  case BuiltinDType::F64:
    return visit(double{});
  }
  return visit(std::uint8_t{});
}

/// Loads an element from an address of any alignment.
template <class T> MNEME_SHARED T loadElement(const char *bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// The CPU's summary of a tile. Bytes after the last whole element are left out.
Summary summariseTile(const char *expected, const char *actual, std::uint64_t size,
                      const Rule &rule);

} // namespace mneme::screen
