#include "recorder/cuda/DeviceCode.hpp"

#include "binary/Embed.hpp"

MNEME_EMBED(mnemeScanFatbin, MNEME_SCAN_FATBIN)
MNEME_EMBED(mnemeScanPtx, MNEME_SCAN_PTX)

namespace mneme::recorder::cuda {

CUmodule loadOwnKernels(const Driver &driver) {
  CUmodule module = nullptr;
  // Only a driver for CUDA 13 can load the fatbin, which has code for the common GPUs.
  if (driver.version < CUDA_VERSION ||
      driver.cuModuleLoadData(&module, mnemeScanFatbinBegin) != CUDA_SUCCESS)
    MNEME_CUDA_CALL(driver, cuModuleLoadData, &module, mnemeScanPtxBegin);
  return module;
}

} // namespace mneme::recorder::cuda
