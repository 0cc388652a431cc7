/// \file
/// XXH3-128 with its default secret and seed, of input that is padded with zeros to whole blocks.
/// Such input takes only the algorithm's path for long input. The CPU works on all eight
/// accumulators at once; on the GPU, four threads take two each.
#pragma once

#include "mneme/MnemeManifest.hpp"
#include "snapshot/Portable.hpp"

#include <array>

namespace mneme::xxh3 {

constexpr unsigned Accumulators = 8;
constexpr unsigned StripeSize = 64;
constexpr unsigned Stripes = 16;
constexpr unsigned BlockSize = Stripes * StripeSize;

constexpr std::uint64_t Prime32One = 0x9e3779b1;
constexpr std::uint64_t Prime64One = 0x9e3779b185ebca87;
constexpr std::uint64_t Prime64Two = 0xc2b2ae3d27d4eb4f;

/// The secret, as the words that each step takes from it.
struct Keys {
  std::array<std::uint64_t, Stripes + Accumulators> stripes;
  std::array<std::uint64_t, Accumulators> lastStripe;
  std::array<std::uint64_t, Accumulators> low;
  std::array<std::uint64_t, Accumulators> high;
  std::array<std::uint64_t, Accumulators> initial;
};

constexpr Keys makeKeys() {
  constexpr std::array<std::uint64_t, Stripes + Accumulators> Secret{
      0xbe4ba423396cfeb8, 0x1cad21f72c81017c, 0xdb979083e96dd4de, 0x1f67b3b7a4a44072,
      0x78e5c0cc4ee679cb, 0x2172ffcc7dd05a82, 0x8e2443f7744608b8, 0x4c263a81e69035e0,
      0xcb00c391bb52283c, 0xa32e531b8b65d088, 0x4ef90da297486471, 0xd8acdea946ef1938,
      0x3f349ce33f76faa8, 0x1d4f0bc7c7bbdcf9, 0x3159b4cd4be0518a, 0x647378d9c97e9fc8,
      0xc3ebd33483acc5ea, 0xeb6313faffa081c5, 0x49daf0b751dd0d17, 0x9e68d429265516d3,
      0xfca1477d58be162b, 0xce31d07ad1b8f88f, 0x280416958f3acb45, 0x7e404bbbcafbd7af};
  const auto wordsFrom = [&](unsigned byte) {
    std::array<std::uint64_t, Accumulators> words{};
    const unsigned shift = 8 * (byte % 8);
    for (unsigned i = 0; i < Accumulators; ++i)
      words[i] = (Secret[(byte / 8) + i] >> shift) | (Secret[(byte / 8) + i + 1] << (64 - shift));
    return words;
  };
  return {.stripes = Secret,
          .lastStripe = wordsFrom(121),
          .low = wordsFrom(11),
          .high = wordsFrom(117),
          .initial = {0xc2b2ae3d, Prime64One, Prime64Two, 0x165667b19e3779f9, 0x85ebca77c2b2ae63,
                      0x85ebca77, 0x27d4eb2f165667c5, Prime32One}};
}

constexpr std::uint64_t blocksIn(std::uint64_t length) {
  return length == 0 ? 1 : (length + BlockSize - 1) / BlockSize;
}

/// `Width` neighbouring accumulators, from an even one on.
template <unsigned Width> class Lanes {
public:
  using Words = std::array<std::uint64_t, Width>;

  MNEME_SHARED Lanes(const Keys &keys, unsigned first) : keys_(&keys), first_(first) {
    MNEME_UNROLL
    for (unsigned i = 0; i < Width; ++i)
      sums_[i] = keys.initial[first + i];
  }

  /// \param wordsOf Gives these lanes' words of a stripe, by its number.
  template <class WordsOf> MNEME_SHARED void addBlock(const WordsOf &wordsOf, bool last) {
    MNEME_UNROLL
    for (unsigned stripe = 0; stripe < Stripes; ++stripe) {
      const bool ending = last && stripe == Stripes - 1;
      addStripe(wordsOf(stripe),
                ending ? &keys_->lastStripe[first_] : &keys_->stripes[first_ + stripe]);
    }
    if (last)
      return;
    MNEME_UNROLL
    for (unsigned i = 0; i < Width; ++i)
      sums_[i] = (sums_[i] ^ (sums_[i] >> 47) ^ keys_->stripes[Stripes + first_ + i]) * Prime32One;
  }

  /// These lanes' share of the digest. finish() takes the sum of all shares.
  [[nodiscard]] MNEME_SHARED Digest share() const {
    return {.low = fold(&keys_->low[first_]), .high = fold(&keys_->high[first_])};
  }

private:
  MNEME_SHARED void addStripe(const Words &words, const std::uint64_t *keys) {
    Words neighbours;
    MNEME_UNROLL
    for (unsigned i = 0; i < Width; i += 2) {
      neighbours[i] = words[i + 1];
      neighbours[i + 1] = words[i];
    }
    MNEME_UNROLL
    for (unsigned i = 0; i < Width; ++i) {
      const std::uint64_t keyed = words[i] ^ keys[i];
      sums_[i] += neighbours[i] + ((keyed & 0xffffffff) * (keyed >> 32));
    }
  }

  MNEME_SHARED std::uint64_t fold(const std::uint64_t *keys) const {
    std::uint64_t total = 0;
    MNEME_UNROLL
    for (unsigned i = 0; i < Width; i += 2) {
      const __uint128_t product = __uint128_t{sums_[i] ^ keys[i]} * (sums_[i + 1] ^ keys[i + 1]);
      total += static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
    }
    return total;
  }

  const Keys *keys_;
  unsigned first_;
  Words sums_;
};

MNEME_SHARED std::uint64_t avalanche(std::uint64_t value) {
  value = (value ^ (value >> 37)) * 0x165667919e3779f9;
  return value ^ (value >> 32);
}

/// \param length Without the padding.
MNEME_SHARED Digest finish(Digest shares, std::uint64_t length) {
  const std::uint64_t padded = blocksIn(length) * BlockSize;
  return {.low = avalanche(shares.low + (padded * Prime64One)),
          .high = avalanche(shares.high + ~(padded * Prime64Two))};
}

} // namespace mneme::xxh3
