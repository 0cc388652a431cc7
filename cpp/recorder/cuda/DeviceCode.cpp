#include "recorder/cuda/DeviceCode.hpp"

// The build gives the paths of the fatbins.
#define MNEME_EMBED(name, path)                                                                    \
  __asm__(".pushsection .rodata\n.balign 16\n" #name "Begin:\n.incbin \"" path "\"\n" #name        \
          "End:\n.popsection");                                                                    \
  extern "C" __attribute__((visibility("hidden"))) const char name##Begin[], name##End[];

MNEME_EMBED(mnemeScanKernel, MNEME_FATBIN_DIRECTORY "/ScanKernel.fatbin")
MNEME_EMBED(mnemeReplayKernels, MNEME_FATBIN_DIRECTORY "/ReplayKernels.fatbin")

namespace mneme::recorder::cuda {

std::string_view scanKernelCode() { return {mnemeScanKernelBegin, mnemeScanKernelEnd}; }
std::string_view replayKernelsCode() { return {mnemeReplayKernelsBegin, mnemeReplayKernelsEnd}; }

} // namespace mneme::recorder::cuda
