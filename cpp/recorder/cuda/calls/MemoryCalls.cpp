// Driver calls that make, change or end memory.
#include "recorder/cuda/calls/DriverCallRows.hpp"
#include "recorder/cuda/calls/Ordering.hpp"

namespace mneme::recorder::cuda {
namespace {

void add(const Site &site, MemoryKind kind, CUdeviceptr address, std::size_t size,
         Origin origin = Origin::Own) {
  const bool endsWithContext = kind != MemoryKind::Pool && kind != MemoryKind::Mapped;
  site.process->recorder->allocations().add(
      {.extent = {.begin = DeviceAddress{address}, .end = DeviceAddress{address + size}},
       .kind = kind,
       .owner = endsWithContext ? site.data->context : nullptr,
       .origin = origin});
}

/// Kernels usually, but not always, see host memory at its host address.
CUdeviceptr deviceAddressOf(const Site &site, void *host) {
  CUdeviceptr address = 0;
  if (site.process->driver.cuMemHostGetDevicePointer(&address, host, 0) != CUDA_SUCCESS)
    return toInteger(addressOf(host));
  return address;
}

template <class Parameters, MemoryKind Kind> void allocated(const Site &site) {
  const auto &from = site.parameters<Parameters>();
  add(site, Kind, *from.dptr, from.bytesize);
}

void allocatedPitched(const Site &site) {
  const auto &from = site.parameters<cuMemAllocPitch_v2_params>();
  add(site, MemoryKind::Device, *from.dptr, *from.pPitch * from.Height);
}

/// In a capturing stream the call only adds a node, and there is no memory to read yet.
template <class Parameters> void allocatedFromPool(const Site &site) {
  if (!site.process->isCapturing(site.streamOf(site.parameters<Parameters>().hStream)))
    allocated<Parameters, MemoryKind::Pool>(site);
}

template <class Parameters> void allocatedPinned(const Site &site) {
  const auto &from = site.parameters<Parameters>();
  add(site, MemoryKind::Pinned, deviceAddressOf(site, *from.pp), from.bytesize);
}

void registered(const Site &site) {
  const auto &from = site.parameters<cuMemHostRegister_v2_params>();
  if ((from.Flags & CU_MEMHOSTREGISTER_IOMEMORY) == 0) // Reading a device's registers acts on it.
    add(site, MemoryKind::Registered, deviceAddressOf(site, from.p), from.bytesize);
}

/// A mapping can be read only once access to it is granted.
void grantedAccess(const Site &site) {
  const auto &from = site.parameters<cuMemSetAccess_params>();
  if (site.process->recorder->allocations().holdsForeignMemory(
          {.begin = DeviceAddress{from.ptr}, .end = DeviceAddress{from.ptr + from.size}}))
    return;
  for (const CUmemAccessDesc &access : std::span(from.desc, from.count))
    if (access.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE)
      add(site, MemoryKind::Mapped, from.ptr, from.size);
}

void unmapped(const Site &site) {
  const auto &from = site.parameters<cuMemUnmap_params>();
  site.process->recorder->allocations().unmap(
      {.begin = DeviceAddress{from.ptr}, .end = DeviceAddress{from.ptr + from.size}});
}

/// The allocation is looked up now, because by the call's exit another thread may have been given
/// the same address.
void noteFreeing(const Site &site, CUdeviceptr address) {
  threadState().freeing = site.process->recorder->allocations().startingAt(DeviceAddress{address});
  const std::optional<Allocation> &allocation = threadState().freeing;
  if (Sequences *sequences = site.process->recorder->sequences();
      sequences != nullptr && allocation) {
    threadState().isStep = true;
    sequences->noteFreeing(allocation->extent);
  }
}

template <class Parameters> void freeing(const Site &site) {
  noteFreeing(site, site.parameters<Parameters>().dptr);
  if (const std::optional<Allocation> &allocation = threadState().freeing;
      allocation && site.holder->isBusy())
    site.holder->noteFreeing(allocation->extent);
}

/// The driver does nothing for a null pointer or for no bytes, and the call's exit then succeeds.
template <class Number> void voidWith(const Number &parameter) {
  const_cast<Number &>(parameter) = 0;
  LaunchReplacer::forcedResult() = CUDA_SUCCESS;
}

void freeingInStream(const Site &site) {
  const auto &from = site.parameters<cuMemFreeAsync_params>();
  noteFreeing(site, from.dptr);
  if (const std::optional<Allocation> &allocation = threadState().freeing) {
    threadState().isStep = true;
    if (site.holder->takeFree(allocation->extent, site.streamOf(from.hStream)))
      voidWith(from.dptr);
  }
}

template <class Parameters> void freeingHost(const Site &site) {
  noteFreeing(site, deviceAddressOf(site, site.parameters<Parameters>().p));
}

void freed(const Site &site) {
  if (const std::optional<Allocation> &allocation = threadState().freeing)
    site.process->recorder->allocations().remove(*allocation);
}

// Copies and fills that may be steps

template <class Parameters> CUstream streamOfTransfer(const Site &site) {
  if constexpr (requires(Parameters from) { from.hStream; })
    return site.streamOf(site.parameters<Parameters>().hStream);
  return site.streamOf(nullptr);
}

/// Each has the target and the source as its first two parameters.
template <class Parameters> void copying(const Site &site) {
  const auto &[target, source] = site.parameters<std::array<CUdeviceptr, 2>>();
  const std::size_t &size = site.parameters<Parameters>().ByteCount;
  if (takeTransfer(site, Transfer::copy(target, source, size), streamOfTransfer<Parameters>(site)))
    voidWith(size);
}

template <class Parameters, auto Value> void filling(const Site &site) {
  const auto &from = site.parameters<Parameters>();
  if (takeTransfer(site, Transfer::fill(from.dstDevice, from.*Value, sizeof(from.*Value), from.N),
                   streamOfTransfer<Parameters>(site)))
    voidWith(from.N);
}

template <class Parameters> void transferred(const Site &site) {
  noteCaptured(site, streamOfTransfer<Parameters>(site));
}

// Memory of other processes, and virtual memory

void exported(const Site &site) {
  site.process->recorder->allocations().markShared(
      DeviceAddress{site.parameters<cuIpcGetMemHandle_params>().dptr});
}

void addImported(const Site &site, MemoryKind kind, CUdeviceptr address) {
  std::size_t size = 0;
  if (site.process->driver.cuMemGetAddressRange(&address, &size, address) == CUDA_SUCCESS)
    add(site, kind, address, size, Origin::Shared);
}

void openedIpcHandle(const Site &site) {
  addImported(site, MemoryKind::Device, *site.parameters<cuIpcOpenMemHandle_v2_params>().pdptr);
}

void importedFromPool(const Site &site) {
  addImported(site, MemoryKind::Pool, *site.parameters<cuMemPoolImportPointer_params>().ptr_out);
}

/// Both calls return the handle through their first parameter.
void madeForeignHandle(const Site &site) {
  const std::scoped_lock lock(site.process->mutex);
  site.process->foreignHandles.insert(*site.parameters<CUmemGenericAllocationHandle *>());
}

void createdBlock(const Site &site) {
  const std::scoped_lock lock(site.process->mutex);
  site.process->blocks[*site.parameters<cuMemCreate_params>().handle] = ++site.process->lastBlock;
}

void releasingHandle(const Site &site) {
  const std::scoped_lock lock(site.process->mutex);
  site.process->foreignHandles.erase(site.parameters<cuMemRelease_params>().handle);
}

void mapped(const Site &site) {
  const auto &from = site.parameters<cuMemMap_params>();
  const std::scoped_lock lock(site.process->mutex);
  if (site.process->foreignHandles.contains(from.handle))
    add(site, MemoryKind::Mapped, from.ptr, from.size, Origin::Foreign);
  else if (const auto block = site.process->blocks.find(from.handle);
           block != site.process->blocks.end())
    site.process->recorder->allocations().map(
        {.extent = {.begin = DeviceAddress{from.ptr}, .end = DeviceAddress{from.ptr + from.size}},
         .block = block->second,
         .offset = from.offset});
}

// Globals

template <class Parameters> void gotGlobal(const Site &site) {
  const CUdeviceptr *found = site.parameters<Parameters>().dptr;
  CUdeviceptr base = 0;
  std::size_t size = 0;
  if (found != nullptr &&
      !site.process->recorder->allocations().startingAt(DeviceAddress{*found}) &&
      site.process->driver.cuMemGetAddressRange(&base, &size, *found) == CUDA_SUCCESS &&
      base == *found)
    add(site, MemoryKind::Device, base, size, Origin::Variable);
}

/// It may also have loaded the module.
void gotLibraryGlobal(const Site &site) {
  CUlibrary library = site.parameters<cuLibraryGetGlobal_params>().library;
  CUmodule module = nullptr;
  if (site.process->driver.cuLibraryGetModule(&module, library) == CUDA_SUCCESS)
    site.process->kernels.attributeLoadTo(module);
  gotGlobal<cuLibraryGetGlobal_params>(site);
}

/// Both calls take only the handle. Afterwards, another thread might get it for other code.
void unloading(const Site &site) {
  site.process->kernels.ptx.unloaded(site.parameters<const void *>());
}

void unloaded(const Site &site) {
  AllocationTable &table = site.process->recorder->allocations();
  unsigned type = 0;
  for (const Allocation &each : table.view(DeviceVendors::CUDA).allocations)
    if (each.origin == Origin::Variable &&
        site.process->driver.cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                                   toInteger(each.extent.begin)) != CUDA_SUCCESS)
      table.remove(each);
}

// clang-format off
constexpr auto MemoryRows = std::to_array<DriverCall>({
  MNEME_ROW(cuMemAlloc_v2, Ungated, nullptr, allocated<cuMemAlloc_v2_params, MemoryKind::Device>)
  MNEME_ROW(cuMemAllocManaged, Ungated, nullptr,
            allocated<cuMemAllocManaged_params, MemoryKind::Managed>)
  MNEME_ROW(cuMemAllocPitch_v2, Ungated, nullptr, allocatedPitched)
  MNEME_PTSZ(cuMemAllocAsync, Ungated, nullptr, allocatedFromPool<cuMemAllocAsync_params>)
  MNEME_PTSZ(cuMemAllocFromPoolAsync, Ungated, nullptr,
             allocatedFromPool<cuMemAllocFromPoolAsync_params>)
  MNEME_ROW(cuMemAllocHost_v2, Ungated, nullptr, allocatedPinned<cuMemAllocHost_v2_params>)
  MNEME_ROW(cuMemHostAlloc, Ungated, nullptr, allocatedPinned<cuMemHostAlloc_params>)
  MNEME_ROW(cuMemHostRegister, Ungated, nullptr, registered)
  MNEME_ROW(cuMemHostRegister_v2, Ungated, nullptr, registered)
  MNEME_ROW(cuMemSetAccess, Gated, nullptr, grantedAccess)

  MNEME_ROW(cuMemFree_v2, Gated, freeing<cuMemFree_v2_params>, freed)
  MNEME_PTSZ(cuMemFreeAsync, Gated, freeingInStream, freed)
  MNEME_ROW(cuMemFreeHost, Gated, freeingHost<cuMemFreeHost_params>, freed)
  MNEME_ROW(cuMemHostUnregister, Gated, freeingHost<cuMemHostUnregister_params>, freed)
  MNEME_ROW(cuMemUnmap, Gated, nullptr, unmapped)
  // The memory that these calls free is reported by CUPTI's resource callbacks.
  MNEME_ROW(cuCtxDestroy, Gated)
  MNEME_ROW(cuCtxDestroy_v2, Gated)
  MNEME_ROW(cuCtxDetach, Gated)
  MNEME_ROW(cuDevicePrimaryCtxRelease, Gated)
  MNEME_ROW(cuDevicePrimaryCtxRelease_v2, Gated)
  MNEME_ROW(cuDevicePrimaryCtxReset, Gated)
  MNEME_ROW(cuDevicePrimaryCtxReset_v2, Gated)

  MNEME_ROW(cuIpcGetMemHandle, Ungated, nullptr, exported)
  MNEME_ROW(cuIpcOpenMemHandle, Ungated, nullptr, openedIpcHandle)
  MNEME_ROW(cuIpcOpenMemHandle_v2, Ungated, nullptr, openedIpcHandle)
  MNEME_ROW(cuIpcCloseMemHandle, Gated, freeing<cuIpcCloseMemHandle_params>, freed)
  MNEME_ROW(cuMemPoolImportPointer, Ungated, nullptr, importedFromPool)
  MNEME_ROW(cuMemImportFromShareableHandle, Ungated, nullptr, madeForeignHandle)
  MNEME_ROW(cuMulticastCreate, Ungated, nullptr, madeForeignHandle)
  MNEME_ROW(cuMemCreate, Ungated, nullptr, createdBlock)
  MNEME_ROW(cuMemRelease, Ungated, releasingHandle)
  MNEME_ROW(cuMemMap, Ungated, nullptr, mapped)

  MNEME_ROW(cuModuleGetGlobal_v2, Ungated, nullptr, gotGlobal<cuModuleGetGlobal_v2_params>)
  MNEME_ROW(cuLibraryGetGlobal, Ungated, nullptr, gotLibraryGlobal)
  MNEME_ROW(cuModuleUnload, Gated, unloading, unloaded)
  MNEME_ROW(cuLibraryUnload, Gated, unloading, unloaded)

  MNEME_PTDS(cuMemcpy, Gated, copying<cuMemcpy_params>)
  MNEME_PTSZ(cuMemcpyAsync, Gated, copying<cuMemcpyAsync_params>, transferred<cuMemcpyAsync_params>)
  MNEME_PTDS(cuMemcpyDtoD_v2, Gated, copying<cuMemcpyDtoD_v2_params>)
  MNEME_PTSZ(cuMemcpyDtoDAsync_v2, Gated, copying<cuMemcpyDtoDAsync_v2_params>,
             transferred<cuMemcpyDtoDAsync_v2_params>)
  MNEME_PTDS(cuMemsetD8_v2, Gated, filling<cuMemsetD8_v2_params, &cuMemsetD8_v2_params::uc>)
  MNEME_PTSZ(cuMemsetD8Async, Gated, filling<cuMemsetD8Async_params, &cuMemsetD8Async_params::uc>,
             transferred<cuMemsetD8Async_params>)
  MNEME_PTDS(cuMemsetD16_v2, Gated, filling<cuMemsetD16_v2_params, &cuMemsetD16_v2_params::us>)
  MNEME_PTSZ(cuMemsetD16Async, Gated, filling<cuMemsetD16Async_params, &cuMemsetD16Async_params::us>,
             transferred<cuMemsetD16Async_params>)
  MNEME_PTDS(cuMemsetD32_v2, Gated, filling<cuMemsetD32_v2_params, &cuMemsetD32_v2_params::ui>)
  MNEME_PTSZ(cuMemsetD32Async, Gated, filling<cuMemsetD32Async_params, &cuMemsetD32Async_params::ui>,
             transferred<cuMemsetD32Async_params>)

  MNEME_PTDS(cuMemcpyPeer, Gated) MNEME_PTSZ(cuMemcpyPeerAsync, Gated)
  MNEME_PTDS(cuMemcpyHtoD_v2, Gated) MNEME_PTSZ(cuMemcpyHtoDAsync_v2, Gated)
  MNEME_PTDS(cuMemcpyDtoH_v2, Gated) MNEME_PTSZ(cuMemcpyDtoHAsync_v2, Gated)
  MNEME_PTDS(cuMemcpyAtoH_v2, Gated) MNEME_PTSZ(cuMemcpyAtoHAsync_v2, Gated)
  MNEME_PTDS(cuMemcpyHtoA_v2, Gated) MNEME_PTSZ(cuMemcpyHtoAAsync_v2, Gated)
  MNEME_PTDS(cuMemcpy2D_v2, Gated) MNEME_PTSZ(cuMemcpy2DAsync_v2, Gated)
  MNEME_PTDS(cuMemcpy3D_v2, Gated) MNEME_PTSZ(cuMemcpy3DAsync_v2, Gated)
  MNEME_PTDS(cuMemcpy3DPeer, Gated) MNEME_PTSZ(cuMemcpy3DPeerAsync, Gated)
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

} // namespace

std::span<const DriverCall> memoryCalls() { return MemoryRows; }

} // namespace mneme::recorder::cuda
