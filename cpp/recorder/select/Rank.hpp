#pragma once

#include <cstdint>

namespace mneme::recorder {

/// This process's rank according to the innermost launcher that has given it one, or 0.
std::uint64_t rankFromEnvironment();

} // namespace mneme::recorder
