#pragma once

#include <cuda.h>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

// The driver is asked for each as it was in CUDA 12.4. Before you add a function, see in
// cudaTypedefs.h that cuda.h still declares that form of it.
// clang-format off
#define MNEME_DRIVER_FUNCTIONS(X) \
  X(cuArray3DGetDescriptor) \
  X(cuCtxFromGreenCtx) \
  X(cuCtxGetCacheConfig) \
  X(cuCtxGetCurrent) \
  X(cuCtxGetDevice) \
  X(cuCtxGetLimit) \
  X(cuCtxSetCurrent) \
  X(cuCtxSynchronize) \
  X(cuDeviceGetAttribute) \
  X(cuDeviceGetCount) \
  X(cuDeviceGetName) \
  X(cuDevicePrimaryCtxRelease) \
  X(cuDevicePrimaryCtxRetain) \
  X(cuEventCreate) \
  X(cuEventDestroy) \
  X(cuEventElapsedTime) \
  X(cuEventRecord) \
  X(cuFuncGetAttribute) \
  X(cuFuncGetModule) \
  X(cuFuncGetName) \
  X(cuFuncGetParamInfo) \
  X(cuFuncSetAttribute) \
  X(cuFuncSetCacheConfig) \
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
  X(cuGraphExecNodeSetParams) \
  X(cuGraphExecUpdate) \
  X(cuGraphGetNodes) \
  X(cuGraphHostNodeGetParams) \
  X(cuGraphInstantiateWithFlags) \
  X(cuGraphKernelNodeCopyAttributes) \
  X(cuGraphKernelNodeGetAttribute) \
  X(cuGraphKernelNodeGetParams) \
  X(cuGraphLaunch) \
  X(cuGraphMemcpyNodeGetParams) \
  X(cuGraphMemsetNodeGetParams) \
  X(cuGraphNodeFindInClone) \
  X(cuGraphNodeGetDependencies) \
  X(cuGraphNodeGetType) \
  X(cuGraphNodeSetParams) \
  X(cuGraphUpload) \
  X(cuGreenCtxGetDevResource) \
  X(cuKernelGetFunction) \
  X(cuKernelGetName) \
  X(cuLaunchKernel) \
  X(cuLaunchKernelEx) \
  X(cuLibraryGetModule) \
  X(cuMemAlloc) \
  X(cuMemAllocFromPoolAsync) \
  X(cuMemFree) \
  X(cuMemFreeAsync) \
  X(cuMemGetAddressRange) \
  X(cuMemHostGetDevicePointer) \
  X(cuMemHostRegister) \
  X(cuMemPoolCreate) \
  X(cuMemPoolSetAttribute) \
  X(cuMemcpy) \
  X(cuMemcpy3D) \
  X(cuMemcpyAsync) \
  X(cuMemsetD16Async) \
  X(cuMemsetD32Async) \
  X(cuMemsetD8Async) \
  X(cuMipmappedArrayGetLevel) \
  X(cuModuleGetFunction) \
  X(cuModuleGetGlobal) \
  X(cuModuleLoadData) \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) \
  X(cuPointerGetAttribute) \
  X(cuStreamCreate) \
  X(cuStreamDestroy) \
  X(cuStreamGetAttribute) \
  X(cuStreamGetCaptureInfo) \
  X(cuStreamGetCtx) \
  X(cuStreamGetFlags) \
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
  decltype(&::cuGraphLaunch) cuGraphLaunchPerThread = nullptr;
  /// These are optional. They are null before CUDA 13.0 and 12.5.
  decltype(&::cuCtxSynchronize_v2) cuCtxSynchronize_v2 =
      nullptr; // NOLINT(readability-identifier-naming)
  decltype(&::cuKernelGetLibrary) cuKernelGetLibrary = nullptr;
  /// Of CUDA, such as 12040.
  int version = CUDA_VERSION;

  /// \throws std::runtime_error if there is no driver, or it is too old.
  static Driver load();
  /// Whether the driver has a function of exactly this name, such as cuMemcpyBatchAsync_v2.
  static bool exports(const std::string &function);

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

/// \throws std::runtime_error
std::vector<CUgraphNode> nodesOf(const Driver &driver, CUgraph graph);

/// Null if the driver cannot clone it.
std::shared_ptr<CUgraph_st> cloneOf(const Driver &driver, CUgraph graph);

/// Such as "12.4" for 12040.
std::string versionText(int version);

/// The symbol of a CUfunction or a CUkernel. Null if the driver does not know the handle.
const char *symbolOf(const Driver &driver, CUfunction handle);

/// The compute capability as one number, such as 90. \throws std::runtime_error
unsigned architectureOf(const Driver &driver, CUdevice device);

/// \throws std::runtime_error with `remedy` if the library lacks the function.
void *findFunction(void *library, const char *name, const char *remedy);

} // namespace mneme::recorder::cuda

#define MNEME_CUDA_CALL(driver, name, ...) (driver).check((driver).name(__VA_ARGS__), #name)
