// The functions that NVIDIA's Sanitizer API calls at the instructions of a traced kernel. Their
// parameters are those of sanitizer_patching.h. python/mneme/devices/cuda/patcher.py lists them.
#include "replay/CountPatches.cuh"
#include "replay/MarkPatches.cuh"
#include "replay/RacePatches.cuh"

namespace mneme::replay {
namespace {

/// A Sanitizer_CudaBarrierInstructionKind.
constexpr unsigned BarrierInit = 1;
constexpr unsigned BarrierWait = 6;
constexpr unsigned BarrierInvalidate = 7;

__device__ __forceinline__ Question questionOf(const void *job) {
  return job != nullptr ? *static_cast<const Question *>(job) : Question::None;
}

__device__ __forceinline__ bool isMarking(const void *job) {
  return questionOf(job) <= Question::Fence;
}

__device__ __forceinline__ int onBarrier(void *job, std::uint64_t pc, Deed deed) {
  if (questionOf(job) == Question::Log)
    logBarrier(*static_cast<LogJob *>(job), pc, deed);
  return Success;
}

__device__ __forceinline__ int onStart(void *job, bool spansBlocks) {
  if (questionOf(job) == Question::Order)
    delay(*static_cast<OrderJob *>(job), spansBlocks);
  return Success;
}

__device__ __forceinline__ int onShared(void *job, Access access, const void *value,
                                        std::uint64_t otherwise = 0) {
  if (questionOf(job) == Question::Log)
    logAccess(*static_cast<LogJob *>(job), access, true, value, otherwise);
  return Success;
}

/// For a copy that runs on its own.
__device__ __forceinline__ int onCopy(void *job, Access access) {
  if (questionOf(job) == Question::Log)
    logBounds(*static_cast<LogJob *>(job), access);
  return isMarking(job) ? mark(*static_cast<TraceJob *>(job), access) : Success;
}

/// All threads of a warp report the same bulk copy, in blocks of 16 bytes. One of them handles it.
__device__ __forceinline__ int onBulk(void *job, std::uint64_t pc, std::uint64_t address,
                                      unsigned blocks, unsigned flags) {
  const bool isFirst = rankAmong(__activemask()) == 0;
  return isFirst ? onCopy(job, {pc, address, VectorSize * blocks, flags}) : Success;
}

} // namespace

#define MNEME_PATCH extern "C" __device__ __noinline__ int

MNEME_PATCH mnemeOnAccess(void *job, std::uint64_t pc, std::uint64_t address, unsigned size,
                          unsigned flags, const void *value) {
  if ((flags & Prefetch) != 0)
    return Success;
  if (questionOf(job) == Question::Log)
    logAccess(*static_cast<LogJob *>(job), {pc, address, size, flags}, false, value);
  return isMarking(job) ? mark(*static_cast<TraceJob *>(job), {pc, address, size, flags}) : Success;
}

MNEME_PATCH mnemeOnShared(void *job, std::uint64_t pc, std::uint64_t address, unsigned size,
                          unsigned flags, const void *value) {
  return onShared(job, {pc, address, size, flags}, value);
}

/// Of each matrix, eight lanes give the address of a row.
MNEME_PATCH mnemeOnMatrix(void *job, std::uint64_t pc, unsigned address, unsigned size,
                          unsigned flags, unsigned count, const void * /*value*/) {
  const bool hasRow = threadNumber() % WarpSize < 8 * count;
  return onShared(job, {pc, address, hasRow ? size : 0, flags}, nullptr);
}

/// It counts as a store at the time of its start. Two that have one source store the same.
MNEME_PATCH mnemeOnAsyncCopy(void *job, std::uint64_t pc, std::uint64_t source, unsigned target,
                             unsigned size) {
  onShared(job, {pc, target, size, Write}, nullptr, scatter(source) * 0x100000001ULL);
  // It may fill its end with zeros, or all of it, and reads nothing for those.
  return source == 0 ? Success : onCopy(job, {pc, source, isMarking(job) ? size : 1, Read});
}

MNEME_PATCH mnemeOnBulkLoad(void *job, std::uint64_t pc, std::uint64_t source, unsigned /*target*/,
                            unsigned /*barrier*/, unsigned blocksAndMulticast,
                            unsigned /*isMulticast*/) {
  return onBulk(job, pc, source, blocksAndMulticast & 0xffffU, Read);
}

MNEME_PATCH mnemeOnBulkStore(void *job, std::uint64_t pc, std::uint64_t target, unsigned /*source*/,
                             unsigned blocksAndMask) {
  return onBulk(job, pc, target, blocksAndMask & 0xffffU, Write);
}

MNEME_PATCH mnemeOnBulkReduction(void *job, std::uint64_t pc, std::uint64_t target,
                                 unsigned /*source*/, unsigned blocks) {
  return onBulk(job, pc, target, blocks, Read | Write);
}

MNEME_PATCH mnemeOnTensorLoad(void *job, std::uint64_t pc, std::uint64_t map, unsigned /*target*/,
                              unsigned /*barrier*/, int x, int y, int z, int w, int last) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): device code cannot index a std::array.
  const std::int32_t corner[] = {x, y, z, w, last};
  if (isMarking(job) && rankAmong(__activemask()) == 0)
    markBox(*static_cast<TraceJob *>(job), {pc, map, 0, Read}, corner);
  return Success;
}

MNEME_PATCH mnemeOnBarrier(void *job, std::uint64_t pc, unsigned /*number*/, unsigned threads,
                           unsigned /*flags*/) {
  return onBarrier(job, pc, threads == 0 ? Deed::Barrier : Deed::NamedBarrier);
}

MNEME_PATCH mnemeOnWarpBarrier(void *job, std::uint64_t pc) {
  return onBarrier(job, pc, Deed::WarpBarrier);
}

MNEME_PATCH mnemeOnMbarrier(void *job, std::uint64_t pc, const void * /*barrier*/, unsigned kind) {
  if (kind == BarrierInit || kind == BarrierInvalidate)
    return Success;
  if (kind == BarrierWait)
    onStart(job, false);
  return onBarrier(job, pc, kind == BarrierWait ? Deed::Wait : Deed::Arrive);
}

/// A warp that a fence has stopped will never arrive, so those that wait for it must stop too.
MNEME_PATCH mnemeOnWaitAttempt(void *job, std::uint64_t /*pc*/) {
  const bool isFenced = questionOf(job) == Question::Fence;
  return isFenced && peek(static_cast<TraceJob *>(job)->strayAddress) != 0 ? Abort : Success;
}

MNEME_PATCH mnemeOnArrive(void *job, std::uint64_t pc) { return onBarrier(job, pc, Deed::Arrive); }

MNEME_PATCH mnemeOnClusterWait(void *job, std::uint64_t pc) {
  onStart(job, true);
  return onBarrier(job, pc, Deed::Wait);
}

MNEME_PATCH mnemeOnBlockEnter(void *job, std::uint64_t /*pc*/) { return onStart(job, true); }

MNEME_PATCH mnemeOnBarrierRelease(void *job, std::uint64_t /*pc*/) { return onStart(job, false); }

MNEME_PATCH mnemeCountGlobal(const CountJob *job, std::uint64_t pc, std::uint64_t address,
                             unsigned size, unsigned flags) {
  if (questionOf(job) == Question::Count && (flags & Prefetch) == 0)
    countGlobal(*job, {pc, address, size, flags});
  return Success;
}

MNEME_PATCH mnemeCountShared(const CountJob *job, std::uint64_t pc, std::uint64_t address,
                             unsigned size, unsigned flags) {
  if (questionOf(job) == Question::Count)
    countShared(*job, {pc, address, size, flags & (Read | Write)}, true);
  return Success;
}

MNEME_PATCH mnemeCountLocal(const CountJob *job, std::uint64_t pc, std::uint64_t address,
                            unsigned size, unsigned flags) {
  if (questionOf(job) == Question::Count)
    countLocal(*job, {pc, address, size, flags});
  return Success;
}

MNEME_PATCH mnemeCountMatrix(const CountJob *job, std::uint64_t pc, unsigned address, unsigned size,
                             unsigned flags, unsigned count) {
  const bool hasRow = threadNumber() % WarpSize < 8 * count;
  if (questionOf(job) == Question::Count)
    countShared(*job, {pc, address, hasRow ? size : 0, flags}, false);
  return Success;
}

MNEME_PATCH mnemeCountAsyncCopy(const CountJob *job, std::uint64_t pc, std::uint64_t source,
                                unsigned target, unsigned size) {
  if (questionOf(job) == Question::Count) {
    countGlobal(*job, {pc, source, size, Read});
    countShared(*job, {pc, target, size, Write}, false);
  }
  return Success;
}

} // namespace mneme::replay
