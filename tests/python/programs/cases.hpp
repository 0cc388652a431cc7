#pragma once

#include "mneme/MnemeHost.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <string>
#include <vector>

/// The case's name, then its arguments.
using Words = std::vector<std::string>;
using Cases = std::map<std::string, std::function<bool()>>;

extern int calls;

constexpr std::size_t N = 64;

template <class T> T *filled(T value, std::size_t count = N) {
  T *values = mneme::host::allocate<T>(count);
  std::fill_n(values, count, value);
  return values;
}

/// Each returns whether it has the case, and the case's result was right.
bool runAwkwardCase(const Words &words);
bool runMemoryCase(const Words &words);
bool runSelectionCase(const Words &words);
bool runSequenceCase(const Words &words);
bool runStoreCase(const Words &words);
bool runVariantCase(const Words &words);
