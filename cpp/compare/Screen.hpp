/// \file
/// The fast half of a comparison, which the CPU and the GPU share. It sums up the errors of each
/// tile of a buffer in four numbers, and Compare.cpp draws the verdict from those.
///
/// Both take the same steps in the same order, so their summaries are equal to the bit. That needs
/// a compiler that fuses no multiplication with an addition.
#pragma once

#include "compare/Rule.hpp"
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

/// What an element's distance from the recorded value is divided by, to give its error.
enum class Divisor : std::uint8_t { One, Recorded, Tolerance };

/// The part of a rule that applies to single elements.
struct ElementRule {
  /// An error above this is over the threshold.
  double limit = 0;
  Tolerance tolerance;
  BuiltinDType type = BuiltinDType::U8;
  Divisor divisor = Divisor::One;
  bool squared = false;
  bool guessed = false;
  bool eitherHalf = false;
};

inline ElementRule elementRuleOf(const Rule &rule) {
  const Metadata &metadata = rule.metadata;
  const double limit = metadata.threshold < LargestFinite ? metadata.threshold : LargestFinite;
  const bool relative = metadata.threshold_kind == ThresholdKind::Relative;
  const Divisor divisor = relative ? Divisor::Recorded : Divisor::One;
  return {.limit = metadata.threshold >= 0 ? limit : 0,
          .tolerance = rule.tolerance.value_or(Tolerance{}),
          .type = metadata.builtin,
          .divisor = rule.tolerance ? Divisor::Tolerance : divisor,
          .squared = metadata.norm == Norm::L2,
          .guessed = rule.guessed || rule.eitherHalf,
          .eitherHalf = rule.eitherHalf};
}

struct Half {
  std::uint16_t bits;
};
struct BrainFloat {
  std::uint16_t bits;
};

struct E4M3 {
  std::uint8_t bits;
};
struct E5M2 {
  std::uint8_t bits;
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
MNEME_SHARED double widen(E5M2 value) {
  return widen(Half{static_cast<std::uint16_t>(value.bits << 8)});
}
MNEME_SHARED double widen(E4M3 value) {
  // Its bits make a half whose exponent is too small by 8. Only all ones stand for NaN.
  const unsigned magnitude = value.bits & 0x7fU;
  const unsigned bits = ((value.bits & 0x80U) << 8) | (magnitude == 0x7f ? 0x7e00 : magnitude << 7);
  return widen(Half{static_cast<std::uint16_t>(bits)}) * 256;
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
template <Divisor By, class T>
MNEME_SHARED double plainErrorOf(T expected, T actual, const Tolerance &tolerance) {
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
  // The quotient is above 1 exactly if the distance is above the tolerance, despite its rounding.
  if constexpr (By == Divisor::Tolerance)
    return distance / (tolerance.atol + (tolerance.rtol * magnitudeOf(recorded)));
  return By == Divisor::Recorded ? relativeTo(recorded, distance) : distance;
}

/// Whether a float is NaN, or as tiny or huge as integers are when their bits are read as floats.
/// `is_ordinary` in python/mneme/arguments/guess.py has the same limits.
template <class T> MNEME_SHARED bool mayBeInteger(T value) {
  double least = std::is_same_v<T, double> ? 0x1p-500 : 0x1p-100;
  const double most = 1 / least;
  least = std::is_same_v<T, Half> ? 0x1p-14 : least;
  const double magnitude = magnitudeOf(widen(value));
  const bool isOrdinary = magnitude >= least && magnitude <= most;
  return magnitude != 0 && !isOrdinary;
}

template <class T> MNEME_SHARED std::uint64_t bitsOf(T value) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

/// Infinite for a pair that no threshold admits, and LargestFinite where the error overflows.
template <Divisor By, class T>
MNEME_SHARED double errorAsOwnType(T expected, T actual, const ElementRule &rule) {
  double error = plainErrorOf<By>(expected, actual, rule.tolerance);
  if constexpr (std::is_integral_v<T>) {
    return error;
  } else {
    if (rule.guessed && (mayBeInteger(expected) || mayBeInteger(actual)))
      return bitsOf(expected) == bitsOf(actual) ? 0 : Infinity;
    const double recorded = widen(expected);
    const double replayed = widen(actual);
    double unbounded = Infinity;
    if constexpr (std::is_same_v<T, double> && By != Divisor::Tolerance) {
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

template <Divisor By, class T>
MNEME_SHARED double errorOf(T expected, T actual, const ElementRule &rule) {
  const double error = errorAsOwnType<By>(expected, actual, rule);
  if constexpr (std::is_same_v<T, Half> || std::is_same_v<T, BrainFloat>) {
    using Other = std::conditional_t<std::is_same_v<T, Half>, BrainFloat, Half>;
    if (rule.eitherHalf) {
      const double other = errorAsOwnType<By>(Other{expected.bits}, Other{actual.bits}, rule);
      return other > error ? other : error;
    }
  }
  return error;
}

/// Calls `visit` with the divisor as a constant. Integers never have a tolerance.
template <class T, class Visit> MNEME_SHARED auto withDivisor(Divisor divisor, const Visit &visit) {
  if constexpr (!std::is_integral_v<T>)
    if (divisor == Divisor::Tolerance)
      return visit(std::integral_constant<Divisor, Divisor::Tolerance>{});
  return divisor == Divisor::Recorded ? visit(std::integral_constant<Divisor, Divisor::Recorded>{})
                                      : visit(std::integral_constant<Divisor, Divisor::One>{});
}

template <class T> MNEME_SHARED double errorUnder(const ElementRule &rule, T expected, T actual) {
  return withDivisor<T>(
      rule.divisor, [&](auto by) { return errorOf<decltype(by)::value>(expected, actual, rule); });
}

/// If the error is not finite, the summary's sum is not finite either.
MNEME_SHARED Summary plainSummaryOf(double error, const ElementRule &rule) {
  return {.largest = error,
          .sum = error * (rule.squared ? error : 1),
          .differing = error > 0 ? 1.0 : 0.0,
          .over = error > rule.limit ? 1.0 : 0.0};
}

MNEME_SHARED Summary summaryOf(double error, const ElementRule &rule) {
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
  case BuiltinDType::F8E4M3:
    return visit(E4M3{});
  case BuiltinDType::F8E5M2:
    return visit(E5M2{});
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
                      const ElementRule &rule);

} // namespace mneme::screen
