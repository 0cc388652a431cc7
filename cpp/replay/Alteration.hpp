/// \file
/// Work on a record's memory around a launch: the changes that make other inputs than the recorded
/// ones, and the measuring of rounding noise. The CPU and the GPU run the same code.
#pragma once

#include "compare/Screen.hpp"

namespace mneme::replay {

/// Some work on at most one page of a ByteSet. `TASK` in python/mneme/devices/interface.py has the
/// same fields.
struct Alteration {
  // NOLINTNEXTLINE(performance-enum-size): every field has 64 bits, so that there is no padding.
  enum class Action : std::uint64_t {
    /// Overwrites bytes with the pattern.
    Fill,
    /// Takes their exclusive or with the pattern, so that doing it again undoes it.
    Flip,

    // These change elements, and leave alone any float whose bits may be an integer's.
    /// Gives the pattern's lowest bytes to the share `factor` of the elements that are zero.
    Seed,
    /// Gives them to that share of all elements.
    Overwrite,
    /// Multiplies by `factor` less a random share of `jitter`, and adds `offset`.
    Scale,
    /// Makes the share `factor` of the elements negative, and the others positive.
    Sign,
    /// Keeps only the bits of the pattern.
    Truncate,
    /// Elements take the values of others nearby. Unless `isRandom`, a sorted array stays sorted.
    Repeat,
    /// Raises elements to `offset`, and lowers them to `factor`.
    Clamp,
    /// Moves floats by one unit in the last place. Unless `isRandom`, equal ones stay equal.
    Nudge,

    // Noise.hpp describes these.
    Spread,
    Allow,
    Weigh,
  };

  std::uint64_t target = 0;
  std::uint64_t size = 0;
  /// The number of its first byte in the record. A pattern depends on that and not on the address,
  /// so it is the same wherever a global lies.
  std::uint64_t position = 0;
  /// The address of a bit for each byte of the page, or 0 if all bytes are chosen.
  std::uint64_t mask = 0;
  Action action = Action::Fill;
  /// Eight bytes that repeat, or the seed of what is random.
  std::uint64_t pattern = 0;
  std::uint64_t isRandom = 0;
  /// A BuiltinDType. The elements are aligned.
  std::uint64_t type = 0;
  double factor = 1;
  double jitter = 0;
  double offset = 0;
  /// Addresses for Noise.hpp: of the expected elements, of their noise, and of one double.
  std::uint64_t expected = 0;
  std::uint64_t noise = 0;
  std::uint64_t result = 0;

  [[nodiscard]] MNEME_SHARED bool isBytewise() const { return action <= Action::Flip; }
  [[nodiscard]] MNEME_SHARED bool isOfNoise() const { return action >= Action::Spread; }
};

/// How a float type uses its bits.
struct FloatFormat {
  int mantissaBits;
  int leastExponent;
};

template <class T> MNEME_SHARED constexpr FloatFormat formatOf() {
  if constexpr (std::is_same_v<T, double>)
    return {.mantissaBits = 52, .leastExponent = -1022};
  else if constexpr (std::is_same_v<T, float>)
    return {.mantissaBits = 23, .leastExponent = -126};
  else if constexpr (std::is_same_v<T, screen::Half>)
    return {.mantissaBits = 10, .leastExponent = -14};
  else if constexpr (std::is_same_v<T, screen::BrainFloat>)
    return {.mantissaBits = 7, .leastExponent = -126};
  else if constexpr (std::is_same_v<T, screen::E4M3>)
    return {.mantissaBits = 3, .leastExponent = -6};
  else
    return {.mantissaBits = 2, .leastExponent = -14};
}

template <class T> MNEME_SHARED T fromBits(std::uint64_t bits) {
  return screen::loadElement<T>(reinterpret_cast<const char *>(&bits));
}

} // namespace mneme::replay
