#pragma once

#include <string_view>

namespace mneme {

/// Mneme's own kernels, in the two forms that cmake/DeviceCode.cmake makes.
struct EmbeddedCode {
  /// Machine code for the common GPUs, which only a driver for CUDA 13 can load.
  std::string_view fatbin;
  /// For any other GPU or driver. A NUL follows it.
  std::string_view ptx;
};

} // namespace mneme

/// Puts the file at `path` into the library, between the symbols `nameBegin` and `nameEnd`.
#define MNEME_EMBED(name, path)                                                                    \
  __asm__(".pushsection .rodata\n.balign 16\n" #name "Begin:\n.incbin \"" path "\"\n" #name        \
          "End:\n.byte 0\n.popsection");                                                           \
  extern "C" __attribute__((visibility("hidden"))) const char name##Begin[], name##End[];
