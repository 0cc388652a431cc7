/// \file
/// Changes to restored memory, with which the checks make other inputs than the recorded ones.
/// The CPU and the GPU run the same code.
#pragma once

#include "compare/Screen.hpp"

namespace mneme::replay {

/// One change to at most one page of a ByteSet. `TASK` in python/mneme/devices/interface.py has the
/// same fields.
struct Alteration {
  // NOLINTNEXTLINE(performance-enum-size): every field has 64 bits, so that there is no padding.
  enum class Action : std::uint64_t {
    /// Overwrites bytes with the pattern.
    Fill,
    /// Takes their exclusive or with the pattern, so that doing it again undoes it.
    Flip,
    /// Gives the pattern's lowest bytes to elements that are zero. With `isRandom`, a random half
    /// of them stay zero.
    Seed,
    /// Multiplies ordinary floats by `factor`, less a random share of `jitter`. That must be at
    /// least 0.5, and below 1.
    Scale,
  };

  std::uint64_t target = 0;
  std::uint64_t size = 0;
  /// The number of its first byte in the record. A pattern depends on that and not on the address,
  /// so it is the same wherever a global lies.
  std::uint64_t position = 0;
  /// The address of a bit for each byte of the page, or 0 if all bytes are chosen.
  std::uint64_t mask = 0;
  Action action = Action::Fill;
  /// Eight bytes that repeat, or the seed of random ones. For Scale, the seed of the jitter.
  std::uint64_t pattern = 0;
  std::uint64_t isRandom = 0;
  /// A BuiltinDType, for Seed and Scale. The elements are aligned.
  std::uint64_t type = 0;
  double factor = 1;
  double jitter = 0;

  [[nodiscard]] MNEME_SHARED bool isBytewise() const { return action <= Action::Flip; }
};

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

/// A narrow float moves some steps towards zero. Unlike a rounded product, that makes no new ties.
/// A factor of one half is exact.
template <class T> MNEME_SHARED T scaled(T value, double factor) {
  if constexpr (std::is_floating_point_v<T>) {
    return screen::mayBeInteger(value) ? value : static_cast<T>(value * factor);
  } else if constexpr (std::is_integral_v<T>) {
    return value;
  } else {
    unsigned stepsInOctave = std::is_same_v<T, screen::Half> ? 1024 : 128;
    stepsInOctave = std::is_same_v<T, screen::E4M3> ? 8 : stepsInOctave;
    stepsInOctave = std::is_same_v<T, screen::E5M2> ? 4 : stepsInOctave;
    const unsigned steps =
        stepsInOctave - static_cast<unsigned>(((2 * factor) - 1) * stepsInOctave);
    const unsigned magnitude = value.bits & ((1U << ((8 * sizeof(T)) - 1)) - 1);
    if (magnitude > steps && !screen::mayBeInteger(value))
      value.bits -= steps;
    return value;
  }
}

template <class T> MNEME_SHARED void alterElement(const Alteration &task, std::uint64_t offset) {
  T &element = *reinterpret_cast<T *>(task.target + offset);
  const std::uint64_t position = task.position + offset;
  if ((chosenIn(task, position / 8) >> (position % 8) & 1U) == 0)
    return;
  const double share = static_cast<double>(randomBits(position + task.pattern)) * 0x1p-64;
  if (task.action == Alteration::Action::Scale)
    element = scaled(element, task.factor - (share * task.jitter));
  else if (screen::bitsOf(element) == 0 && (task.isRandom == 0 || randomBits(position) % 2 == 0))
    element = screen::loadElement<T>(reinterpret_cast<const char *>(&task.pattern));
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
    for (std::uint64_t index = thread; index < task.size / sizeof element; index += threads)
      alterElement<decltype(element)>(task, index * sizeof element);
  });
}

} // namespace mneme::replay
