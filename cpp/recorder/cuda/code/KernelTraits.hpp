#pragma once

#include "binary/CodeImage.hpp"

namespace mneme::recorder::cuda {

/// What the machine code of a kernel, and of the functions that it calls, may do.
struct KernelTraits {
  bool usesTextures = false;
  bool usesSurfaces = false;
  bool usesHeap = false;
  /// The kernel calls through a function pointer, or stores one.
  bool usesFunctionPointers = false;
  /// The kernel launches kernels or graphs from the device.
  bool launchesWork = false;
};

KernelTraits traitsOf(const CodeImage &cubin, std::string_view kernel);

} // namespace mneme::recorder::cuda
