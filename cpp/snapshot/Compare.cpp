#include "mneme/MnemeCompare.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <type_traits>

namespace mneme {
namespace {

/// Holds any 64-bit difference exactly, and the square of any double without overflow or underflow.
using Wide = long double;
static_assert(std::numeric_limits<Wide>::digits >= 64);

constexpr Wide Infinity = std::numeric_limits<Wide>::infinity();
constexpr double SmallestDivisor = 1e-12;
/// Blocks of this size that are identical are passed over. A multiple of every element size.
constexpr std::size_t SkipSize = 4096;

struct Half {
  std::uint16_t bits;
};
struct BrainFloat {
  std::uint16_t bits;
};

double widen(Half value) {
  const int exponent = (value.bits >> 10) & 0x1f;
  const int fraction = value.bits & 0x3ff;
  double magnitude = std::ldexp(exponent == 0 ? 2 * fraction : 0x400 + fraction, exponent - 25);
  if (exponent == 0x1f)
    magnitude = fraction == 0 ? HUGE_VAL : std::numeric_limits<double>::quiet_NaN();
  return (value.bits & 0x8000) != 0 ? -magnitude : magnitude;
}
double widen(BrainFloat value) { return std::bit_cast<float>(std::uint32_t{value.bits} << 16); }
template <class T> auto widen(T value) {
  if constexpr (std::is_floating_point_v<T>)
    return double{value};
  else if constexpr (std::is_signed_v<T>)
    return std::int64_t{value};
  else
    return std::uint64_t{value};
}

template <class T> auto load(const char *bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return widen(value);
}

/// Infinite only for a pair that no threshold admits.
Wide elementError(double expected, double actual, ThresholdKind kind) {
  if (expected == actual || (std::isnan(expected) && std::isnan(actual)))
    return 0;
  if (!std::isfinite(expected) || !std::isfinite(actual))
    return Infinity;
  const double divisor =
      kind == ThresholdKind::Relative ? std::max(std::abs(expected), SmallestDivisor) : 1;
  // In double, so that a threshold which a user worked out in double is met exactly.
  const double error = std::abs(actual - expected) / divisor;
  return std::isfinite(error) ? error : std::abs(Wide{actual} - expected) / divisor;
}

template <class Integer> Wide elementError(Integer expected, Integer actual, ThresholdKind kind) {
  const std::uint64_t distance = static_cast<std::uint64_t>(std::max(expected, actual)) -
                                 static_cast<std::uint64_t>(std::min(expected, actual));
  if (kind == ThresholdKind::Absolute)
    return static_cast<Wide>(distance);
  return static_cast<double>(distance) /
         std::max(std::abs(static_cast<double>(expected)), SmallestDivisor);
}

struct Counter {
  std::uint64_t count = 0;
  std::optional<std::uint64_t> firstOffset;

  void add(std::uint64_t offset) {
    if (count++ == 0)
      firstOffset = offset;
  }
};

/// Sums up the errors of one buffer, in ascending order of offset.
class Tally {
public:
  explicit Tally(const Metadata &rule) : threshold_(rule.threshold), norm_(rule.norm) {}

  template <class Value> void add(std::uint64_t offset, Value expected, Value actual, Wide error) {
    if (error == 0)
      return;
    differing_.add(offset);
    if (!admits(error))
      over_.add(offset);
    if (error > largest_) {
      largest_ = error;
      worst_ = {.offset = offset, .expected = expected, .actual = actual};
    }
    if (summed() && error != Infinity)
      sum_ += norm_ == Norm::L2 ? error * error : error;
  }

  /// \param exactSum The errors are whole numbers, so their sum must not be rounded.
  [[nodiscard]] Difference finish(bool exactSum) const {
    Wide measured = largest_;
    if (summed() && largest_ != Infinity) {
      measured = norm_ == Norm::L2 ? std::sqrt(sum_) : sum_;
      if (!exactSum && measured <= std::numeric_limits<double>::max())
        measured = static_cast<double>(measured);
    }
    Difference result;
    result.passed = admits(measured);
    result.error = static_cast<double>(measured);
    result.worst = worst_;
    if (!result.passed) {
      const Counter &bad = summed() ? differing_ : over_;
      result.badCount = bad.count;
      result.firstBadOffset = bad.firstOffset;
    }
    return result;
  }

private:
  [[nodiscard]] bool summed() const { return norm_ == Norm::L1 || norm_ == Norm::L2; }
  [[nodiscard]] bool admits(Wide error) const {
    return error == 0 || (error != Infinity && error <= threshold_);
  }

  double threshold_;
  Norm norm_;
  Counter differing_;
  Counter over_;
  Wide largest_ = 0;
  Wide sum_ = 0;
  std::optional<WorstElement> worst_;
};

template <class T>
Difference compareAs(const char *expected, const char *actual, std::size_t size,
                     const Metadata &rule) {
  Tally tally(rule);
  const std::size_t whole = size - (size % sizeof(T));
  for (std::size_t block = 0; block < whole; block += SkipSize) {
    const std::size_t end = std::min(block + SkipSize, whole);
    if (std::memcmp(expected + block, actual + block, end - block) == 0)
      continue;
    for (std::size_t at = block; at < end; at += sizeof(T)) {
      const auto recorded = load<T>(expected + at);
      const auto replayed = load<T>(actual + at);
      tally.add(at, recorded, replayed, elementError(recorded, replayed, rule.threshold_kind));
    }
  }
  for (std::size_t at = whole; at < size; ++at)
    if (expected[at] != actual[at])
      tally.add(at, load<std::uint8_t>(expected + at), load<std::uint8_t>(actual + at), Infinity);
  return tally.finish(std::is_integral_v<T> && rule.threshold_kind == ThresholdKind::Absolute &&
                      rule.norm == Norm::L1);
}

auto comparerFor(BuiltinDType type) {
  switch (type) {
  case BuiltinDType::U8:
    return compareAs<std::uint8_t>;
  case BuiltinDType::I8:
    return compareAs<std::int8_t>;
  case BuiltinDType::U16:
    return compareAs<std::uint16_t>;
  case BuiltinDType::I16:
    return compareAs<std::int16_t>;
  case BuiltinDType::U32:
    return compareAs<std::uint32_t>;
  case BuiltinDType::I32:
    return compareAs<std::int32_t>;
  case BuiltinDType::U64:
    return compareAs<std::uint64_t>;
  case BuiltinDType::I64:
    return compareAs<std::int64_t>;
  case BuiltinDType::F16:
    return compareAs<Half>;
  case BuiltinDType::BF16:
    return compareAs<BrainFloat>;
  case BuiltinDType::F32:
    return compareAs<float>;
  case BuiltinDType::F64:
    return compareAs<double>;
  }
  throw std::invalid_argument("unknown data type " + std::to_string(static_cast<unsigned>(type)));
}

} // namespace

Difference compareBytes(const void *expected, const void *actual, std::size_t size,
                        const Metadata &rule) {
  return comparerFor(rule.builtin)(static_cast<const char *>(expected),
                                   static_cast<const char *>(actual), size, rule);
}

} // namespace mneme
