#pragma once

#include "binary/Embed.hpp"

namespace mneme::replay {

/// Of ReplayKernels.cu.
EmbeddedCode replayKernelsCode();
/// Of TracePatches.cu. Its PTX must be assembled as a tool's patch.
EmbeddedCode tracePatchesCode();

} // namespace mneme::replay
