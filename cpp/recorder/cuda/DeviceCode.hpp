#pragma once

#include "binary/Embed.hpp"

namespace mneme::recorder::cuda {

/// Of ScanKernel.cu.
EmbeddedCode scanKernelCode();

} // namespace mneme::recorder::cuda
