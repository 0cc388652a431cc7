/// \file
/// Shows which instructions of a host kernel a launch reaches.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace mneme::replay {

/// Those of the instructions at these addresses, which ascend, that `launch` runs.
///
/// Each gets a breakpoint that is removed when it is hit. That is only done on x86-64, and where
/// the system lets code be written; elsewhere all count as reached.
std::vector<std::uintptr_t> reachedAmong(const std::vector<std::uintptr_t> &addresses,
                                         const std::function<void()> &launch);

} // namespace mneme::replay
