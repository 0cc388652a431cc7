#include "recorder/cuda/CudaDevice.hpp"

#include "recorder/cuda/DeviceCode.hpp"
#include "recorder/cuda/ScanKernel.hpp"

#include <bit>
#include <sys/mman.h>
#include <utility>

namespace mneme::recorder::cuda {
namespace {

/// The least that the driver maps, or grants access to.
constexpr std::uint64_t PageSize = std::uint64_t{2} << 20;

constexpr const char *DuringStreamCapture = "it ran while a stream was being captured into a graph";

static_assert(sizeof(Extent) == sizeof(Bounds) && ScanAlignment == sizeof(ScanLanes::Words));

CUdeviceptr toDevicePointer(const void *pointer) { return toInteger(addressOf(pointer)); }

} // namespace

const char *CudaDevice::obstacle() const {
  return streamCaptures.areSeen() ? DuringStreamCapture : nullptr;
}

void CudaDevice::synchronize() {
  if (streamCaptures.areInAnyStream())
    throw Obstructed(DuringStreamCapture);
  CUcontext owner = greenContexts.ownerOf(currentContext());
  idle_.wait(owner);
  // A primary context does not wait for the graphs of its green ones, so it shows their faults
  // late.
  if (greenContexts.exist())
    idle_.wait(owner);
}

void CudaDevice::startGather(std::span<const Extent> pieces, char *destination) {
  for (auto next = pieces.begin(); next != pieces.end();) {
    const auto first = next;
    for (++next; next != pieces.end() && next->begin == std::prev(next)->end;)
      ++next;
    const std::uint64_t size = std::prev(next)->end - first->begin;
    if (Arrays::mayHold(first->begin))
      arrays.read({.begin = first->begin, .end = first->begin + size}, destination);
    // The driver refuses a copy that spans two allocations.
    else if (driver_->cuMemcpyAsync(toDevicePointer(destination), toInteger(first->begin), size,
                                    nullptr) != CUDA_SUCCESS)
      for (const Extent piece : std::span(first, next))
        MNEME_CUDA_CALL(*driver_, cuMemcpyAsync,
                        toDevicePointer(destination + (piece.begin - first->begin)),
                        toInteger(piece.begin), piece.size(), nullptr);
    destination += size;
  }
}

void CudaDevice::finishGather() { MNEME_CUDA_CALL(*driver_, cuStreamSynchronize, nullptr); }

CUcontext CudaDevice::currentContext() const {
  CUcontext context = nullptr;
  MNEME_CUDA_CALL(*driver_, cuCtxGetCurrent, &context);
  return context;
}

CudaDevice::Resources &CudaDevice::resources() {
  CUcontext context = currentContext();
  const std::scoped_lock lock(mutex_);
  return resources_[context];
}

void CudaDevice::contextDestroyed(CUcontext context) {
  idle_.contextDestroyed(context);
  streamCaptures.forgetStreams();
  arrays.contextDestroyed(context);
  const std::scoped_lock lock(mutex_);
  resources_.erase(context);
}

bool CudaDevice::isOwnMemory(CUdeviceptr address) {
  const Resources &own = resources();
  for (std::size_t index = 0; index < own.pinnedSlots; ++index)
    if (address == toDevicePointer(Device::slot(index)))
      return true;
  return address == own.scratch;
}

char *CudaDevice::slot(std::size_t index) {
  for (std::size_t &pinned = resources().pinnedSlots; pinned <= index; ++pinned) {
    // After a fork on older Linux, copy-on-write could give us another page than the one that the
    // GPU writes.
    ::madvise(Device::slot(pinned), SlotSize, MADV_DONTFORK);
    // A slot still works if it cannot be pinned, or if another context has pinned it.
    driver_->cuMemHostRegister(Device::slot(pinned), SlotSize, CU_MEMHOSTREGISTER_PORTABLE);
  }
  return Device::slot(index);
}

// A kernel's fault would end the application's context, so anything doubtful is copied instead.
bool CudaDevice::canScan(const Allocation &allocation, Extent part) {
  if (toInteger(part.begin) % ScanAlignment != 0 || allocation.origin == Origin::Variable ||
      allocation.origin == Origin::Array)
    return false;
  if (allocation.kind == MemoryKind::Device)
    return allocation.owner == greenContexts.ownerOf(currentContext());
  if (allocation.kind != MemoryKind::Pool && allocation.kind != MemoryKind::Mapped)
    return false; // A kernel would pull managed pages over, or read host memory across the bus.
  // These can belong to another device, and can lose their mapping or access in unwatched ways.
  for (std::uint64_t at = toInteger(part.begin); at < toInteger(part.end);
       at += PageSize - (at % PageSize)) {
    unsigned access = CU_POINTER_ATTRIBUTE_ACCESS_FLAG_NONE;
    if (driver_->cuPointerGetAttribute(&access, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, at) !=
            CUDA_SUCCESS ||
        (access & CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ) == 0)
      return false;
  }
  return true;
}

void CudaDevice::loadKernels(Resources &own) {
  if (own.scanKernel != nullptr)
    return;
  CUmodule module = loadOwnKernels(*driver_);
  MNEME_CUDA_CALL(*driver_, cuModuleGetFunction, &own.delayKernel, module, "mnemeDelay");
  MNEME_CUDA_CALL(*driver_, cuModuleGetFunction, &own.scanKernel, module, "mnemeScan");
}

void CudaDevice::startTiming(CUstream stream) {
  try {
    Resources &own = resources();
    loadKernels(own);
    own.timer.start(*driver_, own.delayKernel, stream);
  } catch (const std::runtime_error &) {
    return; // The record is as good without a time.
  }
}

std::optional<std::chrono::nanoseconds> CudaDevice::takeKernelTime() {
  return resources().timer.take(*driver_);
}

bool CudaDevice::prepareScan(Resources &own, std::size_t size) {
  try {
    loadKernels(own);
    if (own.scratchSize < size) {
      // Whole pages, so that none of the application's small allocations shares them.
      const std::size_t rounded = std::bit_ceil(std::max<std::size_t>(size, PageSize));
      if (std::exchange(own.scratchSize, 0) != 0)
        MNEME_CUDA_CALL(*driver_, cuMemFree, own.scratch);
      MNEME_CUDA_CALL(*driver_, cuMemAlloc, &own.scratch, rounded);
      own.scratchSize = rounded;
    }
    return true;
  } catch (const std::runtime_error &error) {
    report_->warn(std::string("captures are slow, since the GPU cannot digest memory: ") +
                  error.what());
    return false;
  }
}

std::optional<Device::Scanned> CudaDevice::scan(std::span<const Extent> chunks,
                                                const PointerTable &table) {
  constexpr std::size_t MostAtOnce = 32768;
  const std::size_t tableSize = table.count * sizeof(Bounds);
  const std::size_t marksSize = table.count * sizeof(Marks);
  Resources &own = resources();
  if (!prepareScan(own, (MostAtOnce * (sizeof(Bounds) + sizeof(Digest))) + tableSize + marksSize))
    return std::nullopt;
  const CUdeviceptr chunkList = own.scratch;
  const CUdeviceptr digests = chunkList + (MostAtOnce * sizeof(Bounds));
  const CUdeviceptr allocations = digests + (MostAtOnce * sizeof(Digest));
  const CUdeviceptr marks = allocations + tableSize;
  // These copies and the kernel follow each other in the default stream.
  const auto copy = [this](CUdeviceptr to, CUdeviceptr from, std::size_t size) {
    if (size != 0)
      MNEME_CUDA_CALL(*driver_, cuMemcpy, to, from, size);
  };

  Scanned found{.digests = std::vector<Digest>(chunks.size()),
                .marks = std::vector<Marks>(table.count)};
  copy(allocations, toDevicePointer(table.allocations), tableSize);
  copy(marks, toDevicePointer(found.marks.data()), marksSize);
  ScanJob job{.chunks = reinterpret_cast<const Bounds *>(chunkList),
              .digests = reinterpret_cast<Digest *>(digests),
              .count = 0,
              .table = table,
              .marks = reinterpret_cast<Marks *>(marks)};
  job.table.allocations = reinterpret_cast<const Bounds *>(allocations);
  void *parameter = &job;
  for (std::size_t first = 0; first < chunks.size(); first += job.count) {
    job.count = std::min(MostAtOnce, chunks.size() - first);
    const std::uint64_t blocks =
        ((job.count * ThreadsPerChunk) + ScanBlockThreads - 1) / ScanBlockThreads;
    copy(chunkList, toDevicePointer(&chunks[first]), job.count * sizeof(Bounds));
    if (driver_->cuLaunchKernel(own.scanKernel, static_cast<unsigned>(blocks), 1, 1,
                                ScanBlockThreads, 1, 1, 0, nullptr, &parameter,
                                nullptr) != CUDA_SUCCESS)
      return std::nullopt;
    copy(toDevicePointer(&found.digests[first]), digests, job.count * sizeof(Digest));
  }
  copy(toDevicePointer(found.marks.data()), marks, marksSize);
  return found;
}

} // namespace mneme::recorder::cuda
