#pragma once

#include <string_view>

namespace mneme::recorder::cuda {

/// The kernel of ScanKernel.cu, as a fatbin with PTX for the architectures that it lacks.
std::string_view scanKernelCode();

} // namespace mneme::recorder::cuda
