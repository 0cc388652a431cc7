#pragma once

#include <string_view>

namespace mneme::replay {

/// The kernels of ReplayKernels.cu, as a fatbin with PTX for the architectures that it lacks.
std::string_view replayKernelsCode();
/// TracePatches.cu, as a fatbin.
std::string_view tracePatchesCode();

} // namespace mneme::replay
