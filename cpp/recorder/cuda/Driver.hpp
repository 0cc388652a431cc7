#pragma once

#include <cuda.h>
#include <stdexcept>
#include <string>

// cuda.h's macros expand each name to the version that its prototype describes.
// clang-format off
#define MNEME_DRIVER_FUNCTIONS(X) \
  X(cuCtxGetCurrent) \
  X(cuCtxGetDevice) \
  X(cuCtxGetLimit) \
  X(cuCtxSynchronize) \
  X(cuDeviceGetAttribute) \
  X(cuDeviceGetName) \
  X(cuFuncGetAttribute) \
  X(cuFuncGetModule) \
  X(cuFuncGetName) \
  X(cuFuncGetParamInfo) \
  X(cuGetErrorName) \
  X(cuKernelGetFunction) \
  X(cuKernelGetName) \
  X(cuLaunchKernel) \
  X(cuLibraryGetModule) \
  X(cuMemAlloc) \
  X(cuMemFree) \
  X(cuMemHostGetDevicePointer) \
  X(cuMemHostRegister) \
  X(cuMemcpy) \
  X(cuMemcpyAsync) \
  X(cuModuleGetFunction) \
  X(cuModuleGetGlobal) \
  X(cuModuleLoadData) \
  X(cuPointerGetAttribute) \
  X(cuStreamGetCtx) \
  X(cuStreamIsCapturing) \
  X(cuStreamSynchronize)
// clang-format on

namespace mneme::recorder::cuda {

/// Every driver function that the recorder calls. Tests fill it with their own.
struct Driver {
#define MNEME_MEMBER(name) decltype(&::name) name = nullptr; // NOLINT(bugprone-macro-parentheses)
  MNEME_DRIVER_FUNCTIONS(MNEME_MEMBER)
#undef MNEME_MEMBER

  /// \throws std::runtime_error if there is no driver, or it is too old.
  static Driver load();

  /// \throws std::runtime_error naming `call` and the error, unless `result` is success.
  void check(CUresult result, const char *call) const;
};

/// \throws std::runtime_error with `remedy` if the library lacks the function.
void *findFunction(void *library, const char *name, const char *remedy);

} // namespace mneme::recorder::cuda

#define MNEME_CUDA_CALL(driver, name, ...) (driver).check((driver).name(__VA_ARGS__), #name)
