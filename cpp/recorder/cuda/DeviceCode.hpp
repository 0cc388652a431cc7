/// \file
/// Mneme's own kernels, as fatbins with PTX for the architectures that they lack.
#pragma once

#include <string_view>

namespace mneme::recorder::cuda {

std::string_view scanKernelCode();
std::string_view replayKernelsCode();

} // namespace mneme::recorder::cuda
