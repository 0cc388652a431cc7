#include "recorder/cuda/DeviceCode.hpp"

MNEME_EMBED(mnemeScanFatbin, MNEME_SCAN_FATBIN)
MNEME_EMBED(mnemeScanPtx, MNEME_SCAN_PTX)

namespace mneme::recorder::cuda {

EmbeddedCode scanKernelCode() {
  return {.fatbin = {mnemeScanFatbinBegin, mnemeScanFatbinEnd},
          .ptx = {mnemeScanPtxBegin, mnemeScanPtxEnd}};
}

} // namespace mneme::recorder::cuda
