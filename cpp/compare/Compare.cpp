#include "compare/Verdict.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <vector>

namespace mneme {
namespace {

/// Holds any 64-bit difference exactly, and the square of any double without overflow or underflow.
using Wide = long double;
static_assert(std::numeric_limits<Wide>::digits >= 64);

constexpr Wide Infinity = std::numeric_limits<Wide>::infinity();

/// Infinite only for a pair that no threshold admits.
template <class T> Wide elementError(T expected, T actual, ThresholdKind kind) {
  const bool relative = kind == ThresholdKind::Relative;
  // In double, so that a threshold which a user worked out in double is met exactly.
  const double error =
      relative ? screen::errorOf<true>(expected, actual) : screen::errorOf<false>(expected, actual);
  if constexpr (std::is_integral_v<T>) {
    if (!relative)
      return static_cast<Wide>(screen::distanceOf(expected, actual));
  } else if constexpr (std::is_same_v<T, double>) {
    if (error == screen::LargestFinite)
      return std::abs(Wide{actual} - expected) /
             (relative ? std::max(std::abs(expected), screen::SmallestDivisor) : 1);
  }
  return error;
}

bool isSummed(Norm norm) { return norm == Norm::L1 || norm == Norm::L2; }

struct Counter {
  std::uint64_t count = 0;
  std::optional<std::uint64_t> firstOffset;

  void add(std::uint64_t offset, std::uint64_t more = 1) {
    if (count == 0 && more != 0)
      firstOffset = offset;
    count += more;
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

  /// For a tile that holds neither the first bad element nor the worst.
  void add(std::uint64_t offset, const screen::Summary &tile) {
    differing_.add(offset, static_cast<std::uint64_t>(tile.differing));
    over_.add(offset, static_cast<std::uint64_t>(tile.over));
    largest_ = std::max<Wide>(largest_, tile.largest);
    if (summed())
      sum_ += tile.sum;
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
  [[nodiscard]] bool summed() const { return isSummed(norm_); }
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
void addElements(Tally &tally, std::uint64_t offset, const char *expected, const char *actual,
                 std::uint64_t size, ThresholdKind kind) {
  const std::uint64_t whole = size - (size % sizeof(T));
  for (std::uint64_t at = 0; at < whole; at += sizeof(T)) {
    const T recorded = screen::loadElement<T>(expected + at);
    const T replayed = screen::loadElement<T>(actual + at);
    tally.add(offset + at, screen::widen(recorded), screen::widen(replayed),
              elementError(recorded, replayed, kind));
  }
  for (std::uint64_t at = whole; at < size; ++at)
    if (expected[at] != actual[at])
      tally.add(offset + at, std::uint64_t{static_cast<std::uint8_t>(expected[at])},
                std::uint64_t{static_cast<std::uint8_t>(actual[at])}, Infinity);
}

bool hasWholeErrors(const Metadata &rule) {
  return rule.builtin <= BuiltinDType::I64 && rule.threshold_kind == ThresholdKind::Absolute;
}

/// Whether a summary may have lost whole numbers to rounding, or overflowed or underflowed.
bool exceedsDouble(const screen::Summary &tile, const Metadata &rule) {
  if (hasWholeErrors(rule))
    return (rule.norm == Norm::L1 ? tile.sum : tile.largest) >= 0x1p53;
  return tile.sum > 1e300 || (rule.norm == Norm::L2 && tile.largest > 0 && tile.largest < 1e-100);
}

} // namespace

std::vector<std::uint64_t> tilesToFetch(std::span<const screen::Summary> tiles, std::uint64_t size,
                                        const Metadata &rule) {
  if (elementSize(rule.builtin) == 0)
    throw std::invalid_argument("unknown data type " +
                                std::to_string(static_cast<unsigned>(rule.builtin)));
  if (tiles.size() != screen::tilesIn(size))
    throw std::invalid_argument("a verdict needs the summary of every tile");
  const auto worst = std::ranges::max_element(tiles, {}, [&](const screen::Summary &tile) {
    return exceedsDouble(tile, rule) ? 0 : tile.largest;
  });
  const auto firstBad = std::ranges::find_if(tiles, [&](const screen::Summary &tile) {
    return !exceedsDouble(tile, rule) && (isSummed(rule.norm) ? tile.differing : tile.over) > 0;
  });
  const bool endsInsideElement = size % elementSize(rule.builtin) != 0;
  std::vector<std::uint64_t> numbers;
  for (auto tile = tiles.begin(); tile != tiles.end(); ++tile)
    if ((tile == worst && tile->largest > 0) || tile == firstBad || exceedsDouble(*tile, rule) ||
        (endsInsideElement && tile + 1 == tiles.end()))
      numbers.push_back(tile - tiles.begin());
  return numbers;
}

Difference drawVerdict(std::span<const screen::Summary> tiles, std::uint64_t size,
                       const Metadata &rule, const FetchTile &fetch) {
  const std::vector<std::uint64_t> fetched = tilesToFetch(tiles, size, rule);
  Tally tally(rule);
  std::vector<char> bytes;
  for (std::uint64_t number = 0; number < tiles.size(); ++number) {
    const std::uint64_t offset = number * screen::TileSize;
    const std::uint64_t length = std::min(screen::TileSize, size - offset);
    if (std::ranges::binary_search(fetched, number)) {
      bytes.resize(2 * length);
      fetch(offset, length, bytes.data(), &bytes[length]);
      screen::withType(rule.builtin, [&]<class T>(T /*type*/) {
        addElements<T>(tally, offset, bytes.data(), &bytes[length], length, rule.threshold_kind);
      });
    } else if (tiles[number].differing > 0) {
      tally.add(offset, tiles[number]);
    }
  }
  return tally.finish(hasWholeErrors(rule) && rule.norm == Norm::L1);
}

Difference compareBytes(const void *expected, const void *actual, std::size_t size,
                        const Metadata &rule) {
  const auto *recorded = static_cast<const char *>(expected);
  const auto *replayed = static_cast<const char *>(actual);
  std::vector<screen::Summary> tiles;
  for (std::uint64_t at = 0; at < size; at += screen::TileSize)
    tiles.push_back(screen::summariseTile(
        recorded + at, replayed + at, std::min(screen::TileSize, size - at), screen::ruleOf(rule)));
  return drawVerdict(tiles, size, rule,
                     [&](std::uint64_t offset, std::uint64_t length, char *first, char *second) {
                       std::copy_n(recorded + offset, length, first);
                       std::copy_n(replayed + offset, length, second);
                     });
}

} // namespace mneme
