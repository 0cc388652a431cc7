#include "recorder/cuda/DeviceCode.hpp"

#include "binary/Embed.hpp"

MNEME_EMBED(mnemeScanKernel, MNEME_FATBIN)

namespace mneme::recorder::cuda {

std::string_view scanKernelCode() { return {mnemeScanKernelBegin, mnemeScanKernelEnd}; }

} // namespace mneme::recorder::cuda
