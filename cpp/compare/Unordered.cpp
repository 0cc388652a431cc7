#include "compare/Unordered.hpp"

#include "compare/Screen.hpp"

#include <algorithm>
#include <compare>
#include <functional>
#include <iterator>
#include <tuple>

namespace mneme {
namespace {

using Items = std::vector<const char *>;

/// Orders items by the values of their elements, so that near values become neighbours.
template <class T> struct ByValue {
  std::uint64_t size;

  bool operator()(const char *one, const char *other) const {
    for (std::uint64_t at = 0; at < size; at += sizeof(T)) {
      const auto order = std::weak_order(screen::widen(screen::loadElement<T>(one + at)),
                                         screen::widen(screen::loadElement<T>(other + at)));
      if (std::is_neq(order))
        return std::is_lt(order);
    }
    return std::memcmp(one, other, size) < 0;
  }
};

using Less = std::function<bool(const char *, const char *)>;

Items without(const Items &items, const Items &others, const Less &less) {
  Items rest;
  std::ranges::set_difference(items, others, std::back_inserter(rest), std::cref(less));
  return rest;
}

} // namespace

std::vector<ItemPair> pairItems(std::span<const char> expected, std::span<const char> actual,
                                const Rule &rule) {
  const std::uint64_t size = rule.unorderedSize;
  const bool exact = rule.metadata.threshold == 0;
  Items recorded;
  Items replayed;
  for (std::uint64_t at = 0; at < expected.size(); at += size)
    if (!exact || std::memcmp(&expected[at], &actual[at], size) != 0) {
      recorded.push_back(&expected[at]);
      replayed.push_back(&actual[at]);
    }
  const Less less = screen::withType(
      rule.metadata.builtin, [size]<class T>(T /*type*/) { return Less(ByValue<T>{size}); });
  std::ranges::sort(recorded, std::cref(less));
  std::ranges::sort(replayed, std::cref(less));
  // Without this, one missing item would shift all later pairs, and each would count as wrong.
  if (exact)
    std::tie(recorded, replayed) =
        std::pair(without(recorded, replayed, less), without(replayed, recorded, less));

  std::vector<ItemPair> pairs;
  pairs.reserve(recorded.size());
  for (std::size_t number = 0; number < recorded.size(); ++number)
    pairs.push_back({.expected = static_cast<std::uint64_t>(recorded[number] - expected.data()),
                     .actual = static_cast<std::uint64_t>(replayed[number] - actual.data())});
  std::ranges::sort(pairs, {}, &ItemPair::actual);
  return pairs;
}

} // namespace mneme
