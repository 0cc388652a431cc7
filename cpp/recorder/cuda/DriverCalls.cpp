#include "recorder/cuda/DriverCalls.hpp"

#include <cupti.h>

namespace mneme::recorder::cuda {

// The _ptsz and _ptds forms of a call have the same parameters as the plain one.
struct DriverCalls {
  using Site = DriverCall::Site;

  template <class Parameters> static const Parameters &parameters(const Site &site) {
    return *static_cast<const Parameters *>(site.data->functionParams);
  }

  static CUstream streamOf(const Site &site, CUstream stream) {
    return stream == nullptr && site.perThreadStream ? CU_STREAM_PER_THREAD : stream;
  }

  // Launches

  template <class Dimensions> static LaunchCall launchOf(const Site &site, const Dimensions &from) {
    LaunchCall call;
    call.shape = {.grid = {from.gridDimX, from.gridDimY, from.gridDimZ},
                  .block = {from.blockDimX, from.blockDimY, from.blockDimZ},
                  .sharedBytes = from.sharedMemBytes};
    call.stream = streamOf(site, from.hStream);
    return call;
  }

  template <class Parameters>
  static void begin(const Site &site, LaunchCall call, const Parameters &from) {
    call.handle = from.f;
    call.parameters = from.kernelParams;
    if constexpr (requires { from.extra; })
      call.extra = from.extra;
    site.adapter->beginLaunch(call, site.data->context);
  }

  static void launch(const Site &site) {
    const auto &from = parameters<cuLaunchKernel_params>(site);
    begin(site, launchOf(site, from), from);
  }

  static void launchCooperative(const Site &site) {
    const auto &from = parameters<cuLaunchCooperativeKernel_params>(site);
    LaunchCall call = launchOf(site, from);
    call.cooperative = true;
    begin(site, call, from);
  }

  static void launchEx(const Site &site) {
    const auto &from = parameters<cuLaunchKernelEx_params>(site);
    if (from.config == nullptr)
      return;
    LaunchCall call = launchOf(site, *from.config);
    if (from.config->attrs != nullptr)
      call.attributes = {from.config->attrs, from.config->numAttrs};
    begin(site, call, from);
  }

  static void launchedGraph(const Site &site) {
    site.adapter->recorder_->report().dropped("cuGraphLaunch",
                                              "kernels inside CUDA graphs are not supported");
  }

  static void launchedByDeprecatedCall(const Site &site) {
    site.adapter->recorder_->report().dropped(
        site.data->functionName, "launches through deprecated driver calls are not supported");
  }

  // Memory

  static void add(const Site &site, MemoryKind kind, CUdeviceptr address, std::size_t size) {
    const bool endsWithContext = kind != MemoryKind::Pool && kind != MemoryKind::Mapped;
    site.adapter->recorder_->allocations().add(
        {.extent = {.begin = DeviceAddress{address}, .end = DeviceAddress{address + size}},
         .kind = kind,
         .owner = endsWithContext ? site.data->context : nullptr});
  }

  /// Kernels usually, but not always, see host memory at its host address.
  static CUdeviceptr deviceAddressOf(const Site &site, void *host) {
    CUdeviceptr address = 0;
    if (site.adapter->driver_.cuMemHostGetDevicePointer(&address, host, 0) != CUDA_SUCCESS)
      return toInteger(addressOf(host));
    return address;
  }

  template <class Parameters, MemoryKind Kind> static void allocated(const Site &site) {
    const auto &from = parameters<Parameters>(site);
    add(site, Kind, *from.dptr, from.bytesize);
  }

  static void allocatedPitched(const Site &site) {
    const auto &from = parameters<cuMemAllocPitch_v2_params>(site);
    add(site, MemoryKind::Device, *from.dptr, *from.pPitch * from.Height);
  }

  /// In a capturing stream the call only adds a node, and there is no memory to read yet.
  template <class Parameters> static void allocatedFromPool(const Site &site) {
    if (!site.adapter->isCapturing(streamOf(site, parameters<Parameters>(site).hStream)))
      allocated<Parameters, MemoryKind::Pool>(site);
  }

  template <class Parameters> static void allocatedPinned(const Site &site) {
    const auto &from = parameters<Parameters>(site);
    add(site, MemoryKind::Pinned, deviceAddressOf(site, *from.pp), from.bytesize);
  }

  static void registered(const Site &site) {
    const auto &from = parameters<cuMemHostRegister_v2_params>(site);
    if ((from.Flags & CU_MEMHOSTREGISTER_IOMEMORY) == 0) // Reading a device's registers acts on it.
      add(site, MemoryKind::Registered, deviceAddressOf(site, from.p), from.bytesize);
  }

  /// A mapping can be read only once access to it is granted.
  static void grantedAccess(const Site &site) {
    const auto &from = parameters<cuMemSetAccess_params>(site);
    for (const CUmemAccessDesc &access : std::span(from.desc, from.count))
      if (access.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE)
        add(site, MemoryKind::Mapped, from.ptr, from.size);
  }

  static void unmapped(const Site &site) {
    const auto &from = parameters<cuMemUnmap_params>(site);
    site.adapter->recorder_->allocations().unmap(
        {.begin = DeviceAddress{from.ptr}, .end = DeviceAddress{from.ptr + from.size}});
  }

  /// The allocation is looked up now, because by the call's exit another thread may have been given
  /// the same address.
  static void noteFreeing(const Site &site, CUdeviceptr address) {
    CuptiAdapter::thread().freeing =
        site.adapter->recorder_->allocations().startingAt(DeviceAddress{address});
  }

  template <class Parameters> static void freeing(const Site &site) {
    noteFreeing(site, parameters<Parameters>(site).dptr);
  }

  template <class Parameters> static void freeingHost(const Site &site) {
    noteFreeing(site, deviceAddressOf(site, parameters<Parameters>(site).p));
  }

  static void freed(const Site &site) {
    if (const std::optional<Allocation> &allocation = CuptiAdapter::thread().freeing)
      site.adapter->recorder_->allocations().remove(*allocation);
  }

  // Calls that may load a module, and show which.

  template <class Parameters> static void loadedModule(const Site &site) {
    site.adapter->attributeLoadTo(*parameters<Parameters>(site).module);
  }

  static void gotModule(const Site &site) {
    site.adapter->attributeLoadTo(*parameters<cuLibraryGetModule_params>(site).pMod);
  }

  static void gotFunction(const Site &site) {
    CUfunction function = *parameters<cuKernelGetFunction_params>(site).pFunc;
    CUmodule module = nullptr;
    if (site.adapter->driver_.cuFuncGetModule(&module, function) == CUDA_SUCCESS)
      site.adapter->attributeLoadTo(module);
  }

  static void gotGlobal(const Site &site) {
    CUlibrary library = parameters<cuLibraryGetGlobal_params>(site).library;
    CUmodule module = nullptr;
    if (site.adapter->driver_.cuLibraryGetModule(&module, library) == CUDA_SUCCESS)
      site.adapter->attributeLoadTo(module);
  }

  // Stream capture. Every form of these calls has the stream as its first parameter.

  static void beganCapture(const Site &site) { ++site.adapter->device_.streamCaptures; }

  static bool streamIsCapturing(const Site &site) {
    return site.adapter->isCapturing(streamOf(site, parameters<CUstream>(site)));
  }

  static void endingCapture(const Site &site) {
    CuptiAdapter::thread().wasCapturing = streamIsCapturing(site);
  }

  /// Some failures end the capture too.
  static void endedCapture(const Site &site) {
    if (CuptiAdapter::thread().wasCapturing && !streamIsCapturing(site))
      --site.adapter->device_.streamCaptures;
  }
};

namespace {

using H = DriverCalls;

// ROW: name, gated, before, afterSuccess, afterFailure. PTSZ and PTDS add the per-thread form.
// clang-format off
// Each macro pastes the name itself: passed on, cuda.h's macros would add a version to it.
#define MNEME_ANY(id, own, gated, ...) {id, gated, own, __VA_ARGS__},
#define MNEME_ROW(name, ...) MNEME_ANY(CUPTI_DRIVER_TRACE_CBID_##name, false, __VA_ARGS__)
#define MNEME_PTSZ(name, ...) MNEME_ANY(CUPTI_DRIVER_TRACE_CBID_##name, false, __VA_ARGS__) \
                              MNEME_ANY(CUPTI_DRIVER_TRACE_CBID_##name##_ptsz, true, __VA_ARGS__)
#define MNEME_PTDS(name, ...) MNEME_ANY(CUPTI_DRIVER_TRACE_CBID_##name, false, __VA_ARGS__) \
                              MNEME_ANY(CUPTI_DRIVER_TRACE_CBID_##name##_ptds, true, __VA_ARGS__)

constexpr bool Gated = true;
constexpr bool Ungated = false;

constexpr auto Table = std::to_array<DriverCall>({
  MNEME_PTSZ(cuLaunchKernel, Gated, H::launch)
  MNEME_PTSZ(cuLaunchKernelEx, Gated, H::launchEx)
  MNEME_PTSZ(cuLaunchCooperativeKernel, Gated, H::launchCooperative)
  MNEME_PTSZ(cuLaunchHostFunc, Gated)
  MNEME_PTSZ(cuGraphLaunch, Gated, nullptr, H::launchedGraph)
  MNEME_ROW(cuLaunch, Gated, nullptr, H::launchedByDeprecatedCall)
  MNEME_ROW(cuLaunchGrid, Gated, nullptr, H::launchedByDeprecatedCall)
  MNEME_ROW(cuLaunchGridAsync, Gated, nullptr, H::launchedByDeprecatedCall)
  MNEME_ROW(cuLaunchCooperativeKernelMultiDevice, Gated, nullptr, H::launchedByDeprecatedCall)

  MNEME_ROW(cuMemAlloc_v2, Ungated, nullptr, H::allocated<cuMemAlloc_v2_params, MemoryKind::Device>)
  MNEME_ROW(cuMemAllocManaged, Ungated, nullptr,
            H::allocated<cuMemAllocManaged_params, MemoryKind::Managed>)
  MNEME_ROW(cuMemAllocPitch_v2, Ungated, nullptr, H::allocatedPitched)
  MNEME_PTSZ(cuMemAllocAsync, Ungated, nullptr, H::allocatedFromPool<cuMemAllocAsync_params>)
  MNEME_PTSZ(cuMemAllocFromPoolAsync, Ungated, nullptr,
             H::allocatedFromPool<cuMemAllocFromPoolAsync_params>)
  MNEME_ROW(cuMemAllocHost_v2, Ungated, nullptr, H::allocatedPinned<cuMemAllocHost_v2_params>)
  MNEME_ROW(cuMemHostAlloc, Ungated, nullptr, H::allocatedPinned<cuMemHostAlloc_params>)
  MNEME_ROW(cuMemHostRegister, Ungated, nullptr, H::registered)
  MNEME_ROW(cuMemHostRegister_v2, Ungated, nullptr, H::registered)
  MNEME_ROW(cuMemSetAccess, Gated, nullptr, H::grantedAccess)

  MNEME_ROW(cuMemFree_v2, Gated, H::freeing<cuMemFree_v2_params>, H::freed)
  MNEME_PTSZ(cuMemFreeAsync, Gated, H::freeing<cuMemFreeAsync_params>, H::freed)
  MNEME_ROW(cuMemFreeHost, Gated, H::freeingHost<cuMemFreeHost_params>, H::freed)
  MNEME_ROW(cuMemHostUnregister, Gated, H::freeingHost<cuMemHostUnregister_params>, H::freed)
  MNEME_ROW(cuMemUnmap, Gated, nullptr, H::unmapped)
  // What these free shows in resource callbacks.
  MNEME_ROW(cuCtxDestroy, Gated)
  MNEME_ROW(cuCtxDestroy_v2, Gated)
  MNEME_ROW(cuDevicePrimaryCtxRelease, Gated)
  MNEME_ROW(cuDevicePrimaryCtxRelease_v2, Gated)
  MNEME_ROW(cuDevicePrimaryCtxReset, Gated)
  MNEME_ROW(cuDevicePrimaryCtxReset_v2, Gated)
  MNEME_ROW(cuModuleUnload, Gated)
  MNEME_ROW(cuLibraryUnload, Gated)

  MNEME_ROW(cuModuleLoad, Ungated, nullptr, H::loadedModule<cuModuleLoad_params>)
  MNEME_ROW(cuModuleLoadData, Ungated, nullptr, H::loadedModule<cuModuleLoadData_params>)
  MNEME_ROW(cuModuleLoadDataEx, Ungated, nullptr, H::loadedModule<cuModuleLoadDataEx_params>)
  MNEME_ROW(cuModuleLoadFatBinary, Ungated, nullptr, H::loadedModule<cuModuleLoadFatBinary_params>)
  MNEME_ROW(cuLibraryGetModule, Ungated, nullptr, H::gotModule)
  MNEME_ROW(cuLibraryGetGlobal, Ungated, nullptr, H::gotGlobal)
  MNEME_ROW(cuKernelGetFunction, Ungated, nullptr, H::gotFunction)

  MNEME_PTSZ(cuStreamBeginCapture, Gated, nullptr, H::beganCapture)
  MNEME_PTSZ(cuStreamBeginCapture_v2, Gated, nullptr, H::beganCapture)
  MNEME_PTSZ(cuStreamBeginCaptureToGraph, Gated, nullptr, H::beganCapture)
  MNEME_PTSZ(cuStreamEndCapture, Ungated, H::endingCapture, H::endedCapture, H::endedCapture)

  MNEME_PTDS(cuMemcpy, Gated) MNEME_PTSZ(cuMemcpyAsync, Gated)
  MNEME_PTDS(cuMemcpyPeer, Gated) MNEME_PTSZ(cuMemcpyPeerAsync, Gated)
  MNEME_PTDS(cuMemcpyHtoD_v2, Gated) MNEME_PTSZ(cuMemcpyHtoDAsync_v2, Gated)
  MNEME_PTDS(cuMemcpyDtoH_v2, Gated) MNEME_PTSZ(cuMemcpyDtoHAsync_v2, Gated)
  MNEME_PTDS(cuMemcpyDtoD_v2, Gated) MNEME_PTSZ(cuMemcpyDtoDAsync_v2, Gated)
  MNEME_PTDS(cuMemcpyAtoH_v2, Gated) MNEME_PTSZ(cuMemcpyAtoHAsync_v2, Gated)
  MNEME_PTDS(cuMemcpyHtoA_v2, Gated) MNEME_PTSZ(cuMemcpyHtoAAsync_v2, Gated)
  MNEME_PTDS(cuMemcpy2D_v2, Gated) MNEME_PTSZ(cuMemcpy2DAsync_v2, Gated)
  MNEME_PTDS(cuMemcpy3D_v2, Gated) MNEME_PTSZ(cuMemcpy3DAsync_v2, Gated)
  MNEME_PTDS(cuMemcpy3DPeer, Gated) MNEME_PTSZ(cuMemcpy3DPeerAsync, Gated)
  MNEME_PTDS(cuMemsetD8_v2, Gated) MNEME_PTSZ(cuMemsetD8Async, Gated)
  MNEME_PTDS(cuMemsetD16_v2, Gated) MNEME_PTSZ(cuMemsetD16Async, Gated)
  MNEME_PTDS(cuMemsetD32_v2, Gated) MNEME_PTSZ(cuMemsetD32Async, Gated)
  MNEME_PTDS(cuMemsetD2D8_v2, Gated) MNEME_PTSZ(cuMemsetD2D8Async, Gated)
  MNEME_PTDS(cuMemsetD2D16_v2, Gated) MNEME_PTSZ(cuMemsetD2D16Async, Gated)
  MNEME_PTDS(cuMemsetD2D32_v2, Gated) MNEME_PTSZ(cuMemsetD2D32Async, Gated)
  MNEME_PTDS(cuMemcpyAtoA_v2, Gated)
  MNEME_PTDS(cuMemcpyAtoD_v2, Gated)
  MNEME_PTDS(cuMemcpyDtoA_v2, Gated)
  MNEME_PTDS(cuMemcpy2DUnaligned_v2, Gated)
  MNEME_PTSZ(cuMemcpyBatchAsync, Gated)
  MNEME_PTSZ(cuMemcpyBatchAsync_v2, Gated)
  MNEME_PTSZ(cuMemcpy3DBatchAsync, Gated)
  MNEME_PTSZ(cuMemcpy3DBatchAsync_v2, Gated)
  MNEME_PTSZ(cuMemBatchDecompressAsync, Gated)
  MNEME_PTSZ(cuMemDiscardBatchAsync, Gated)
  MNEME_PTSZ(cuMemDiscardAndPrefetchBatchAsync, Gated)
  MNEME_PTSZ(cuStreamWriteValue32, Gated)
  MNEME_PTSZ(cuStreamWriteValue32_v2, Gated)
  MNEME_PTSZ(cuStreamWriteValue64, Gated)
  MNEME_PTSZ(cuStreamWriteValue64_v2, Gated)
  MNEME_PTSZ(cuStreamBatchMemOp, Gated)
  MNEME_PTSZ(cuStreamBatchMemOp_v2, Gated)
});
// clang-format on

constexpr auto RowById = [] {
  std::array<const DriverCall *, CUPTI_DRIVER_TRACE_CBID_SIZE> rows{};
  for (const DriverCall &row : Table)
    rows.at(row.id) = &row;
  return rows;
}();

} // namespace

std::span<const DriverCall> driverCalls() { return Table; }

const DriverCall *findDriverCall(CUpti_CallbackId id) {
  return id < RowById.size() ? RowById.at(id) : nullptr;
}

} // namespace mneme::recorder::cuda
