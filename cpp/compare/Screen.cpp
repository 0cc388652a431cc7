#include "compare/Screen.hpp"

#include <array>

namespace mneme::screen {
namespace {

/// A Summary for each lane, laid out for vector instructions.
struct alignas(64) LaneSummaries {
  std::array<double, Lanes> largest{};
  std::array<double, Lanes> sum{};
  std::array<double, Lanes> differing{};
  std::array<double, Lanes> over{};

  [[nodiscard]] Summary at(unsigned lane) const {
    return {.largest = largest[lane],
            .sum = sum[lane],
            .differing = differing[lane],
            .over = over[lane]};
  }
  void add(unsigned lane, const Summary &other) {
    Summary total = at(lane);
    total.add(other);
    largest[lane] = total.largest;
    sum[lane] = total.sum;
    differing[lane] = total.differing;
    over[lane] = total.over;
  }
};

template <class T, class OfPair>
Summary addUp(const char *expected, const char *actual, std::uint64_t count, OfPair ofPair) {
  LaneSummaries lanes;
  const auto addRow = [&](std::uint64_t first, std::uint64_t width) {
    for (std::uint64_t lane = 0; lane < width; ++lane) {
      const std::uint64_t at = (first + lane) * sizeof(T);
      lanes.add(lane, ofPair(loadElement<T>(expected + at), loadElement<T>(actual + at)));
    }
  };
  const std::uint64_t inWholeRows = count - (count % Lanes);
  for (std::uint64_t first = 0; first < inWholeRows; first += Lanes)
    addRow(first, Lanes);
  addRow(inWholeRows, count % Lanes);
  for (unsigned half = Lanes / 2; half > 0; half /= 2)
    for (unsigned lane = 0; lane < half; ++lane)
      lanes.add(lane, lanes.at(lane + half));
  return lanes.at(0);
}

/// The cases of infinities and NaNs cost several times as much as all else, so a tile is first
/// tried without them.
template <class T, Divisor By>
Summary summariseAs(const char *expected, const char *actual, std::uint64_t count,
                    ElementRule rule) {
  if (std::is_integral_v<T> || !rule.guessed) {
    const Summary plain = addUp<T>(expected, actual, count, [rule](T recorded, T replayed) {
      return plainSummaryOf(plainErrorOf<By>(recorded, replayed, rule.tolerance), rule);
    });
    if (std::is_integral_v<T> || plain.sum <= LargestFinite)
      return plain;
  }
  return addUp<T>(expected, actual, count, [rule](T recorded, T replayed) {
    return summaryOf(errorOf<By>(recorded, replayed, rule), rule);
  });
}

MNEME_VECTORISED Summary summariseElements(const char *expected, const char *actual,
                                           std::uint64_t size, ElementRule rule) {
  return withType(rule.type, [&]<class T>(T /*type*/) {
    return withDivisor<T>(rule.divisor, [&](auto by) {
      return summariseAs<T, decltype(by)::value>(expected, actual, size / sizeof(T), rule);
    });
  });
}

} // namespace

Summary summariseTile(const char *expected, const char *actual, std::uint64_t size,
                      const ElementRule &rule) {
  return std::memcmp(expected, actual, size) == 0 ? Summary{}
                                                  : summariseElements(expected, actual, size, rule);
}

} // namespace mneme::screen
