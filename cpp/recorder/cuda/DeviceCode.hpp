#pragma once

#include "recorder/cuda/Driver.hpp"

namespace mneme::recorder::cuda {

/// Loads ScanKernel.cu into the current context. \throws std::runtime_error
CUmodule loadOwnKernels(const Driver &driver);

} // namespace mneme::recorder::cuda
