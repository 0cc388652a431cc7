#include "replay/DeviceCode.hpp"

MNEME_EMBED(mnemeKernelsFatbin, MNEME_KERNELS_FATBIN)
MNEME_EMBED(mnemeKernelsPtx, MNEME_KERNELS_PTX)
MNEME_EMBED(mnemePatchesFatbin, MNEME_PATCHES_FATBIN)
MNEME_EMBED(mnemePatchesPtx, MNEME_PATCHES_PTX)

namespace mneme::replay {

EmbeddedCode replayKernelsCode() {
  return {.fatbin = {mnemeKernelsFatbinBegin, mnemeKernelsFatbinEnd},
          .ptx = {mnemeKernelsPtxBegin, mnemeKernelsPtxEnd}};
}

EmbeddedCode tracePatchesCode() {
  return {.fatbin = {mnemePatchesFatbinBegin, mnemePatchesFatbinEnd},
          .ptx = {mnemePatchesPtxBegin, mnemePatchesPtxEnd}};
}

} // namespace mneme::replay
