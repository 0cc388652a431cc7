#pragma once

#include "recorder/cuda/Process.hpp"

namespace mneme::recorder::cuda {

/// Names what a launch on the current context depends on and a record cannot hold.
/// docs/verification.md lists the kinds.
Hazards findHazards(Process &process, const KernelTraits &traits, const Findings &findings);

} // namespace mneme::recorder::cuda
