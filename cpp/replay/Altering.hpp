/// \file
/// Carries out an Alteration.
#pragma once

#include "replay/Noise.hpp"

namespace mneme::replay {

MNEME_SHARED std::uint64_t randomBits(std::uint64_t seed) {
  std::uint64_t bits = seed * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

/// No random byte is zero, so a flip changes it. None sets the highest bit of an exponent, so
/// floats that are filled with them are finite.
MNEME_SHARED std::uint64_t patternAt(const Alteration &task, std::uint64_t word) {
  if (task.isRandom == 0)
    return task.pattern;
  return (randomBits(word + (task.pattern << 56)) & 0xbfbfbfbfbfbfbfbfU) | 0x1010101010101010U;
}

/// A bit for each of the eight bytes of a word.
MNEME_SHARED unsigned chosenIn(const Alteration &task, std::uint64_t word) {
  const auto *mask = reinterpret_cast<const std::uint8_t *>(task.mask);
  return mask == nullptr ? 0xffU : mask[word % (screen::TileSize / 8)];
}

MNEME_SHARED void alterWord(const Alteration &task, std::uint64_t word) {
  const std::uint64_t first = word * 8;
  const std::uint64_t end = task.position + task.size;
  const std::uint64_t address = task.target + first - task.position;
  const std::uint64_t pattern = patternAt(task, word);
  const unsigned chosen = chosenIn(task, word);
  const bool flips = task.action == Alteration::Action::Flip;
  if (chosen == 0xff && first >= task.position && first + 8 <= end && address % 8 == 0) {
    auto &value = *reinterpret_cast<std::uint64_t *>(address);
    value = flips ? value ^ pattern : pattern;
    return;
  }
  for (unsigned at = 0; at < 8; ++at) {
    if ((chosen >> at & 1U) != 0 && first + at >= task.position && first + at < end) {
      auto &value = *reinterpret_cast<std::uint8_t *>(address + at);
      value = static_cast<std::uint8_t>((flips ? value : 0U) ^ (pattern >> (8 * at)));
    }
  }
}

/// From 0 to 1.
MNEME_SHARED double randomShare(std::uint64_t seed) {
  return static_cast<double>(randomBits(seed) >> 11) * 0x1p-53;
}

/// The nearest value of the type. An integer is rounded towards zero, and wraps around.
template <class T> MNEME_SHARED T narrowed(double value) {
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(value);
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<std::int64_t>(fmin(fmax(value, -0x1p62), 0x1p62)));
  } else {
    constexpr FloatFormat Format = formatOf<T>();
    constexpr unsigned SignBit = 1U << ((8 * sizeof(T)) - 1);
    // Only E4M3 keeps no whole exponent for infinity and NaN.
    constexpr unsigned Largest =
        SignBit - 1 - (std::is_same_v<T, screen::E4M3> ? 1 : 1U << Format.mantissaBits);
    const double magnitude = fmin(screen::magnitudeOf(value), 0x1p128);
    const int exponent = ilogb(fmax(magnitude, ldexp(1.0, Format.leastExponent)));
    const auto bits =
        static_cast<unsigned>(rint(ldexp(magnitude, Format.mantissaBits - exponent))) +
        (static_cast<unsigned>(exponent - Format.leastExponent) << Format.mantissaBits);
    return fromBits<T>((bits < Largest ? bits : Largest) | (value < 0 ? SignBit : 0));
  }
}

/// The element whose value one takes. That one keeps its own.
MNEME_SHARED std::uint64_t repeatedBy(const Alteration &task, std::uint64_t index) {
  constexpr unsigned Group = 32;
  if (task.isRandom == 0)
    return randomShare(task.position + index + task.pattern) < 0.5 ? index - (index % 2) : index;
  const std::uint64_t first = index - (index % Group);
  return first + ((index - first) % (1 + (randomBits(task.position + first + task.pattern) % 7)));
}

template <class T> MNEME_SHARED T altered(const Alteration &task, std::uint64_t index) {
  using Action = Alteration::Action;
  const T *elements = reinterpret_cast<const T *>(task.target);
  const std::uint64_t bits = screen::bitsOf(elements[index]);
  const auto value = static_cast<double>(screen::widen(elements[index]));
  const std::uint64_t seed = task.pattern + (static_cast<std::uint64_t>(task.action) << 56);
  const double share = randomShare(task.position + (index * sizeof(T)) + seed);
  switch (task.action) {
  case Action::Seed:
  case Action::Overwrite:
    return share < task.factor && (bits == 0 || task.action == Action::Overwrite)
               ? fromBits<T>(task.pattern)
               : elements[index];
  case Action::Scale:
    return narrowed<T>((value * (task.factor - (share * task.jitter))) + task.offset);
  case Action::Sign:
    return value != 0 && (value < 0) != (share < task.factor) ? narrowed<T>(-value)
                                                              : elements[index];
  case Action::Truncate:
    return fromBits<T>(bits & task.pattern);
  case Action::Repeat:
    return elements[repeatedBy(task, index)];
  case Action::Clamp:
    return value < task.offset || value > task.factor
               ? narrowed<T>(fmin(fmax(value, task.offset), task.factor))
               : elements[index];
  default:
    const bool rises = (task.isRandom != 0 ? share : randomShare(bits + seed)) < 0.5;
    return value == 0 ? elements[index] : fromBits<T>(bits + (rises ? 1 : -1));
  }
}

template <class T> MNEME_SHARED void alterElement(const Alteration &task, std::uint64_t index) {
  T &element = reinterpret_cast<T *>(task.target)[index];
  const std::uint64_t position = task.position + (index * sizeof(T));
  if ((chosenIn(task, position / 8) >> (position % 8) & 1U) == 0)
    return;
  if constexpr (!std::is_integral_v<T>)
    if (screen::mayBeInteger(element))
      return;
  element = altered<T>(task, index);
}

/// Does the share of one of `threads` threads.
MNEME_SHARED void alter(const Alteration &task, unsigned thread, unsigned threads) {
  if (task.isBytewise()) {
    const std::uint64_t end = (task.position + task.size + 7) / 8;
    for (std::uint64_t word = (task.position / 8) + thread; word < end; word += threads)
      alterWord(task, word);
    return;
  }
  screen::withType(static_cast<BuiltinDType>(task.type), [&](auto element) {
    using T = decltype(element);
    if (task.isOfNoise())
      noise::run<T>(task, thread, threads);
    else
      for (std::uint64_t index = thread; index < task.size / sizeof(T); index += threads)
        alterElement<T>(task, index);
  });
}

} // namespace mneme::replay
