#pragma once

#include <cuda.h>
#include <stdexcept>
#include <string>
#include <vector>

// cuda.h declares it only for programs that default to per-thread streams.
extern "C" decltype(cuGraphLaunch) cuGraphLaunch_ptsz; // NOLINT(readability-identifier-naming)

// cuda.h's macros expand each name to the version that its prototype describes.
// clang-format off
#define MNEME_DRIVER_FUNCTIONS(X) \
  X(cuCtxGetCacheConfig) \
  X(cuCtxGetCurrent) \
  X(cuCtxGetDevice) \
  X(cuCtxGetLimit) \
  X(cuCtxSynchronize_v2) \
  X(cuDeviceGetAttribute) \
  X(cuDeviceGetName) \
  X(cuEventCreate) \
  X(cuEventDestroy) \
  X(cuEventElapsedTime) \
  X(cuEventRecord) \
  X(cuFuncGetAttribute) \
  X(cuFuncGetModule) \
  X(cuFuncGetName) \
  X(cuFuncGetParamInfo) \
  X(cuGetErrorName) \
  X(cuGraphAddNode) \
  X(cuGraphChildGraphNodeGetGraph) \
  X(cuGraphClone) \
  X(cuGraphCreate) \
  X(cuGraphDestroy) \
  X(cuGraphEventRecordNodeGetEvent) \
  X(cuGraphEventWaitNodeGetEvent) \
  X(cuGraphExecDestroy) \
  X(cuGraphExecGetFlags) \
  X(cuGraphGetNodes) \
  X(cuGraphHostNodeGetParams) \
  X(cuGraphInstantiateWithFlags) \
  X(cuGraphKernelNodeCopyAttributes) \
  X(cuGraphKernelNodeGetAttribute) \
  X(cuGraphKernelNodeGetParams) \
  X(cuGraphLaunch) \
  X(cuGraphLaunch_ptsz) \
  X(cuGraphMemcpyNodeGetParams) \
  X(cuGraphMemsetNodeGetParams) \
  X(cuGraphNodeFindInClone) \
  X(cuGraphNodeGetDependencies) \
  X(cuGraphNodeGetType) \
  X(cuGraphNodeSetParams) \
  X(cuGraphUpload) \
  X(cuKernelGetFunction) \
  X(cuKernelGetLibrary) \
  X(cuKernelGetName) \
  X(cuLaunchKernel) \
  X(cuLibraryGetModule) \
  X(cuMemAlloc) \
  X(cuMemFree) \
  X(cuMemGetAddressRange) \
  X(cuMemHostGetDevicePointer) \
  X(cuMemHostRegister) \
  X(cuMemcpy) \
  X(cuMemcpyAsync) \
  X(cuModuleGetFunction) \
  X(cuModuleGetGlobal) \
  X(cuModuleLoadData) \
  X(cuPointerGetAttribute) \
  X(cuStreamCreate) \
  X(cuStreamDestroy) \
  X(cuStreamGetAttribute) \
  X(cuStreamGetCtx) \
  X(cuStreamIsCapturing) \
  X(cuStreamQuery) \
  X(cuStreamSynchronize) \
  X(cuStreamWaitEvent) \
  X(cuThreadExchangeStreamCaptureMode)
// clang-format on

namespace mneme::recorder::cuda {

/// Every driver function that the recorder calls. Tests fill it with their own.
struct Driver {
#define MNEME_MEMBER(name) decltype(&::name) name = nullptr; // NOLINT(bugprone-macro-parentheses)
  MNEME_DRIVER_FUNCTIONS(MNEME_MEMBER)
#undef MNEME_MEMBER

  /// \throws std::runtime_error if there is no driver, or it is too old.
  static Driver load();
  /// Such as 13000. \throws std::runtime_error if there is no driver.
  static int version();

  /// \throws std::runtime_error naming `call` and the error, unless `result` is success.
  void check(CUresult result, const char *call) const;
};

/// While a stream is captured, the driver forbids some calls, and one that is made all the same
/// ruins the capture. It does not list them. This lifts the ban for the calling thread.
class RelaxedCaptureMode {
public:
  explicit RelaxedCaptureMode(const Driver &driver)
      : exchange_(driver.cuThreadExchangeStreamCaptureMode),
        changed_(exchange_(&other_) == CUDA_SUCCESS) {}
  RelaxedCaptureMode(const RelaxedCaptureMode &) = delete;
  RelaxedCaptureMode &operator=(const RelaxedCaptureMode &) = delete;
  ~RelaxedCaptureMode() {
    if (changed_)
      exchange_(&other_);
  }

private:
  decltype(&cuThreadExchangeStreamCaptureMode) exchange_;
  CUstreamCaptureMode other_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool changed_;
};

/// The nodes that a graph's node depends on, and the edge from each.
struct Dependencies {
  std::vector<CUgraphNode> nodes;
  std::vector<CUgraphEdgeData> edges;
};

/// \throws std::runtime_error
Dependencies dependenciesOf(const Driver &driver, CUgraphNode node);

constexpr const char *InstallDriver = "install one for CUDA 13, version 580 or later";

/// \throws std::runtime_error with `remedy` if the library lacks the function.
void *findFunction(void *library, const char *name, const char *remedy);

} // namespace mneme::recorder::cuda

#define MNEME_CUDA_CALL(driver, name, ...) (driver).check((driver).name(__VA_ARGS__), #name)
