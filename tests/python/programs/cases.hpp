#pragma once

#include "mneme/MnemeHost.hpp"

#include <functional>
#include <map>
#include <string>
#include <vector>

/// The case's name, then its arguments.
using Words = std::vector<std::string>;
using Cases = std::map<std::string, std::function<bool()>>;

extern int calls;

/// Each returns whether it has the case, and the case's result was right.
bool runMemoryCase(const Words &words);
bool runSelectionCase(const Words &words);
bool runStoreCase(const Words &words);
