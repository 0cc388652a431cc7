/// \file
/// Measures how far each element of a result moves when the inputs are nudged, and holds another
/// result against that. python/mneme/worker/noise.py runs these steps, and says why.
#pragma once

#include "replay/Alteration.hpp"

#include <cmath>

namespace mneme::replay::noise {

/// The highest 16 bits of a double, rounded up. Levels have the order of their numbers.
using Level = std::uint16_t;
constexpr unsigned DroppedBits = 48;
constexpr Level Unbounded = 0x7ff0;
constexpr unsigned Neighbours = 64;
/// An element that moves by more than this many of its own steps is made of larger terms.
constexpr double OwnSteps = 4;

/// The bits of a task's pattern.
constexpr std::uint64_t TypeIsGuessed = 1;
constexpr std::uint64_t ExcusesNonFinite = 2;

MNEME_SHARED Level levelOf(double distance) {
  const std::uint64_t roundedUp = screen::bitsOf(distance) + (std::uint64_t{1} << DroppedBits) - 1;
  return distance <= screen::LargestFinite ? static_cast<Level>(roundedUp >> DroppedBits)
                                           : Unbounded;
}

MNEME_SHARED double valueOf(Level level) {
  return fromBits<double>(std::uint64_t{level} << DroppedBits);
}

template <class T> MNEME_SHARED double gapBetween(T expected, T actual) {
  if constexpr (std::is_integral_v<T>)
    return static_cast<double>(screen::distanceOf(expected, actual));
  else
    return screen::errorAsOwnType<screen::Divisor::One>(expected, actual, {});
}

/// About one unit in the last place. Results too small to be normal may be flushed to zero.
template <class T> MNEME_SHARED double stepAt(double magnitude) {
  constexpr FloatFormat Format = formatOf<T>();
  const int least = Format.leastExponent - (Format.leastExponent > -64 ? Format.mantissaBits : 0);
  return fmax(ldexp(magnitude, -Format.mantissaBits), ldexp(1.0, least));
}

template <class T> struct Elements {
  MNEME_SHARED explicit Elements(const Alteration &task)
      : actual(reinterpret_cast<const T *>(task.target)),
        expected(reinterpret_cast<const T *>(task.expected)),
        levels(reinterpret_cast<Level *>(task.noise)), count(task.size / sizeof(T)) {}

  const T *actual;
  const T *expected;
  Level *levels;
  std::uint64_t count;
};

/// Spread: raises each level to `factor` times the element's distance from the expected one.
template <class T> MNEME_SHARED void spread(const Alteration &task, std::uint64_t at) {
  const Elements<T> all(task);
  const Level level = levelOf(task.factor * gapBetween(all.expected[at], all.actual[at]));
  all.levels[at] = level > all.levels[at] ? level : all.levels[at];
}

/// Of the levels that are neither zero nor unbounded. Zero if there are none.
MNEME_SHARED Level upperQuartile(const Level *levels, unsigned count) {
  const auto countFrom = [&](unsigned least) {
    unsigned found = 0;
    for (unsigned at = 0; at < count; ++at)
      found += static_cast<unsigned>(levels[at] >= least && levels[at] < Unbounded);
    return found;
  };
  const unsigned wanted = 1 + (countFrom(1) / 4);
  unsigned level = 0;
  for (unsigned bit = 0x4000; bit != 0; bit /= 2)
    level |= countFrom(level | bit) >= wanted ? bit : 0;
  return static_cast<Level>(level);
}

template <class T> MNEME_SHARED bool isOfLargerTerms(const Elements<T> &all, std::uint64_t at) {
  if constexpr (std::is_integral_v<T>) {
    return false;
  } else {
    const double magnitude = screen::magnitudeOf(screen::widen(all.expected[at]));
    return valueOf(all.levels[at]) > OwnSteps * stepAt<T>(magnitude);
  }
}

/// Allow: turns the levels of one group of neighbours into the errors that are allowed.
///
/// That is `factor` times the noise, but at most `jitter`, plus `offset`. The noise is at least one
/// step. A few nudges may happen to move a difference of larger terms very little, so such an
/// element, one among many such, or a zero, has at least its neighbours' noise. One that is merely
/// small has not.
template <class T> MNEME_SHARED void allow(const Alteration &task, std::uint64_t group) {
  const Elements<T> all(task);
  const std::uint64_t first = group * Neighbours;
  const std::uint64_t end = first + Neighbours < all.count ? first + Neighbours : all.count;
  const double around = valueOf(upperQuartile(all.levels + first, end - first));
  unsigned differences = 0;
  for (std::uint64_t at = first; at < end; ++at)
    differences += static_cast<unsigned>(isOfLargerTerms(all, at));
  const bool areMany = 2 * differences > end - first;
  for (std::uint64_t at = first; at < end; ++at) {
    double allowed = task.factor * valueOf(all.levels[at]);
    if constexpr (!std::is_integral_v<T>) {
      const double magnitude = screen::magnitudeOf(screen::widen(all.expected[at]));
      const double own = valueOf(all.levels[at]);
      const double step = stepAt<T>(magnitude);
      const bool isLikeOthers = magnitude == 0 || areMany || isOfLargerTerms(all, at);
      const double least = isLikeOthers ? fmax(around, step) : step;
      allowed = fmin(task.factor * fmax(own, least), task.jitter) + task.offset;
      if ((task.pattern & TypeIsGuessed) != 0 && screen::mayBeInteger(all.expected[at]))
        allowed = 0;
      if (!(magnitude <= screen::LargestFinite))
        allowed = (task.pattern & ExcusesNonFinite) != 0 ? screen::Infinity : 0;
    }
    all.levels[at] = levelOf(allowed);
  }
}

/// The element's error as a share of what is allowed.
template <class T> MNEME_SHARED double excessAt(const Alteration &task, std::uint64_t at) {
  const Elements<T> all(task);
  const double distance = gapBetween(all.expected[at], all.actual[at]);
  if (distance == 0 || all.levels[at] == Unbounded)
    return 0;
  if constexpr (!std::is_integral_v<T>)
    if ((task.pattern & TypeIsGuessed) != 0 && screen::mayBeInteger(all.actual[at]))
      return screen::Infinity;
  return distance / valueOf(all.levels[at]);
}

/// Weigh: raises the task's result to the largest excess.
template <class T>
MNEME_SHARED void weigh(const Alteration &task, unsigned thread, unsigned threads) {
  double largest = 0;
  for (std::uint64_t at = thread; at < task.size / sizeof(T); at += threads)
    largest = fmax(largest, excessAt<T>(task, at));
#ifdef __CUDA_ARCH__
  if (largest > 0)
    atomicMax(reinterpret_cast<unsigned long long *>(task.result), screen::bitsOf(largest));
#else
  *reinterpret_cast<double *>(task.result) = largest; // On a CPU, a task has one thread.
#endif
}

/// Does the share of one of `threads` threads.
template <class T>
MNEME_SHARED void run(const Alteration &task, unsigned thread, unsigned threads) {
  const std::uint64_t count = task.size / sizeof(T);
  if (task.action == Alteration::Action::Spread)
    for (std::uint64_t at = thread; at < count; at += threads)
      spread<T>(task, at);
  else if (task.action == Alteration::Action::Allow)
    for (std::uint64_t group = thread; group * Neighbours < count; group += threads)
      allow<T>(task, group);
  else
    weigh<T>(task, thread, threads);
}

} // namespace mneme::replay::noise
