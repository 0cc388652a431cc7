#include "compare/Unordered.hpp"
#include "compare/Verdict.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace mneme {
namespace {

/// Holds any 64-bit difference exactly, and the square of any double without overflow or underflow.
using Wide = long double;
static_assert(std::numeric_limits<Wide>::digits >= 64);

constexpr Wide Infinity = std::numeric_limits<Wide>::infinity();

/// Infinite only for a pair that no threshold admits.
template <class T> Wide elementError(T expected, T actual, const screen::ElementRule &rule) {
  const bool relative = rule.divisor == screen::Divisor::Recorded;
  // In double, so that a threshold which a user worked out in double is met exactly.
  const double error = screen::errorUnder(rule, expected, actual);
  if constexpr (std::is_integral_v<T>) {
    if (!relative)
      return static_cast<Wide>(screen::distanceOf(expected, actual));
  } else if constexpr (std::is_same_v<T, double>) {
    if (error == screen::LargestFinite && rule.divisor != screen::Divisor::Tolerance)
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

void addExactBytes(Tally &tally, std::uint64_t offset, const char *expected, const char *actual,
                   std::uint64_t size) {
  for (std::uint64_t at = 0; at < size; ++at)
    if (expected[at] != actual[at])
      tally.add(offset + at, std::uint64_t{static_cast<std::uint8_t>(expected[at])},
                std::uint64_t{static_cast<std::uint8_t>(actual[at])}, Infinity);
}

void addElements(Tally &tally, std::uint64_t offset, const char *expected, const char *actual,
                 std::uint64_t size, const screen::ElementRule &rule) {
  const std::uint64_t whole = size - (size % elementSize(rule.type));
  screen::withType(rule.type, [&]<class T>(T /*type*/) {
    for (std::uint64_t at = 0; at < whole; at += sizeof(T)) {
      const T recorded = screen::loadElement<T>(expected + at);
      const T replayed = screen::loadElement<T>(actual + at);
      tally.add(offset + at, screen::widen(recorded), screen::widen(replayed),
                elementError(recorded, replayed, rule));
    }
  });
  addExactBytes(tally, offset + whole, expected + whole, actual + whole, size - whole);
}

/// \param fetched The tiles whose elements are added. Of the others, the summaries are.
void addInOrder(Tally &tally, std::span<const screen::Summary> tiles,
                std::span<const std::uint64_t> fetched, std::uint64_t size, const Rule &rule,
                const FetchTile &fetch) {
  std::vector<char> bytes;
  for (std::uint64_t number = 0; number < tiles.size(); ++number) {
    const std::uint64_t offset = number * screen::TileSize;
    const std::uint64_t length = std::min(screen::TileSize, size - offset);
    if (std::ranges::binary_search(fetched, number)) {
      bytes.resize(2 * length);
      fetch(offset, length, bytes.data(), &bytes[length]);
      addElements(tally, offset, bytes.data(), &bytes[length], length, screen::elementRuleOf(rule));
    } else if (tiles[number].differing > 0) {
      tally.add(offset, tiles[number]);
    }
  }
}

/// An item may straddle two tiles, so the neighbours of the tiles that differ are taken too.
std::vector<std::uint64_t> tilesToSort(std::span<const screen::Summary> tiles,
                                       bool endsInsideItem) {
  std::uint64_t first = tiles.size();
  std::uint64_t end = 0;
  for (std::uint64_t number = 0; number < tiles.size(); ++number)
    if (tiles[number].differing > 0 || (endsInsideItem && number + 1 == tiles.size())) {
      first = std::min(first, std::max<std::uint64_t>(number, 1) - 1);
      end = std::min<std::uint64_t>(number + 2, tiles.size());
    }
  std::vector<std::uint64_t> numbers(std::max(first, end) - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// \param numbers Of the tiles to sort, which are neighbours.
void addUnordered(Tally &tally, std::span<const std::uint64_t> numbers, std::uint64_t size,
                  const Rule &rule, const FetchTile &fetch) {
  const std::uint64_t start = numbers.front() * screen::TileSize;
  const std::uint64_t length = std::min(numbers.size() * screen::TileSize, size - start);
  std::vector<char> expected(length);
  std::vector<char> actual(length);
  for (std::uint64_t at = 0; at < length; at += screen::TileSize)
    fetch(start + at, std::min(screen::TileSize, length - at), &expected[at], &actual[at]);

  const std::uint64_t item = rule.unorderedSize;
  const std::uint64_t begin = std::min((item - (start % item)) % item, length);
  const std::uint64_t end = length - ((length - begin) % item);
  const auto recorded = std::span(expected).subspan(begin, end - begin);
  const auto replayed = std::span(actual).subspan(begin, end - begin);
  const screen::ElementRule elementRule = screen::elementRuleOf(rule);
  for (const ItemPair pair : pairItems(recorded, replayed, rule))
    addElements(tally, start + begin + pair.actual, &recorded[pair.expected],
                &replayed[pair.actual], item, elementRule);
  addExactBytes(tally, start + end, expected.data() + end, actual.data() + end, length - end);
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
                                        const Rule &rule) {
  const Metadata &metadata = rule.metadata;
  if (elementSize(metadata.builtin) == 0)
    throw std::invalid_argument("unknown data type " +
                                std::to_string(static_cast<unsigned>(metadata.builtin)));
  if (tiles.size() != screen::tilesIn(size))
    throw std::invalid_argument("a verdict needs the summary of every tile");
  if (rule.ignored)
    return {};
  if (rule.unorderedSize != 0)
    return tilesToSort(tiles, size % rule.unorderedSize != 0);
  const auto worst = std::ranges::max_element(tiles, {}, [&](const screen::Summary &tile) {
    return exceedsDouble(tile, metadata) ? 0 : tile.largest;
  });
  const auto firstBad = std::ranges::find_if(tiles, [&](const screen::Summary &tile) {
    return !exceedsDouble(tile, metadata) &&
           (isSummed(metadata.norm) ? tile.differing : tile.over) > 0;
  });
  const bool endsInsideElement = size % elementSize(metadata.builtin) != 0;
  std::vector<std::uint64_t> numbers;
  for (auto tile = tiles.begin(); tile != tiles.end(); ++tile)
    if ((tile == worst && tile->largest > 0) || tile == firstBad ||
        exceedsDouble(*tile, metadata) || (endsInsideElement && tile + 1 == tiles.end()))
      numbers.push_back(tile - tiles.begin());
  return numbers;
}

Difference drawVerdict(std::span<const screen::Summary> tiles, std::uint64_t size, const Rule &rule,
                       const FetchTile &fetch) {
  const std::vector<std::uint64_t> fetched = tilesToFetch(tiles, size, rule);
  Tally tally(rule.metadata);
  if (rule.unorderedSize != 0 && !fetched.empty())
    addUnordered(tally, fetched, size, rule, fetch);
  else if (!rule.ignored)
    addInOrder(tally, tiles, fetched, size, rule, fetch);
  return tally.finish(hasWholeErrors(rule.metadata) && rule.metadata.norm == Norm::L1);
}

Difference compareBytes(const void *expected, const void *actual, std::size_t size,
                        const Metadata &rule) {
  const auto *recorded = static_cast<const char *>(expected);
  const auto *replayed = static_cast<const char *>(actual);
  std::vector<screen::Summary> tiles;
  for (std::uint64_t at = 0; at < size; at += screen::TileSize)
    tiles.push_back(screen::summariseTile(recorded + at, replayed + at,
                                          std::min(screen::TileSize, size - at),
                                          screen::elementRuleOf({rule})));
  return drawVerdict(tiles, size, {rule},
                     [&](std::uint64_t offset, std::uint64_t length, char *first, char *second) {
                       std::copy_n(recorded + offset, length, first);
                       std::copy_n(replayed + offset, length, second);
                     });
}

} // namespace mneme
