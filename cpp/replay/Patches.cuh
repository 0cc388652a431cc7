/// \file
/// What all of the tracer's patches share.
#pragma once

#include <cstdint>

namespace mneme::replay {

/// The bits of `flags`, as sanitizer_patching.h has them. An atomic both reads and writes.
constexpr unsigned Read = 1;
constexpr unsigned Write = 2;
constexpr unsigned Prefetch = 8;

constexpr int Success = 0;
/// It ends the warp before the access is made.
constexpr int Abort = 1;

constexpr std::uint64_t VectorSize = 16;
constexpr std::uint64_t InstructionSize = 16;

/// The first field of every job. A patch does nothing for a question that does not concern it.
// NOLINTNEXTLINE(performance-enum-size): Python writes every field of a job as 64 bits.
enum class Question : std::uint64_t {
  /// These are for a TraceJob. This one sets the slot of each page that is touched to 1.
  Pages,
  /// A slot has three planes: read before any write, written, and read after a write.
  Bytes,
  /// A slot has a plane of the bytes that several threads store to, and then a byte for each byte
  /// of the page, which tells the thread that stored to it first.
  Writers,
  /// Stops the kernel at an access that is misaligned or lies in no span. The marks have a byte for
  /// each instruction, which is set if the instruction has made an access.
  Fence,
  /// For a LogJob.
  Log,
  /// For an OrderJob.
  Order,
  /// For a CountJob.
  Count,
  /// The kernel has no job, and only shares a module with one that has.
  None,
};

struct Access {
  /// The address of the instruction.
  std::uint64_t pc;
  std::uint64_t address;
  std::uint64_t size;
  unsigned flags;
};

/// Addresses to watch. Their bytes are numbered on from `position`, as in a ByteSet.
struct Span {
  std::uint64_t start;
  std::uint64_t stop;
  /// Or else one of the four below.
  std::int64_t position;
};

/// For memory that the kernel must not write, and for memory that it must not read and that may not
/// be mapped.
constexpr std::int64_t Unwritable = -1;
constexpr std::int64_t Unreadable = -2;
/// For a log: memory that belongs to no allocation, and memory that no thread writes.
constexpr std::int64_t Outside = -3;
constexpr std::int64_t Constant = -4;

/// In ascending order.
struct Spans {
  const Span *all;
  std::uint64_t count;

  /// The number of the first that ends after the address.
  [[nodiscard]] __device__ __forceinline__ std::uint64_t firstAfter(std::uint64_t address) const {
    std::uint64_t first = 0;
    for (std::uint64_t end = count; first < end;) {
      const std::uint64_t middle = (first + end) / 2;
      if (all[middle].stop <= address)
        first = middle + 1;
      else
        end = middle;
    }
    return first;
  }
};

/// What CUDA's atomics take.
using Counter = unsigned long long;

template <class T> __device__ __forceinline__ T peek(const T &word) {
  return *static_cast<const volatile T *>(&word);
}

__device__ __forceinline__ unsigned blockNumber() {
  return blockIdx.x + (gridDim.x * (blockIdx.y + (gridDim.y * blockIdx.z)));
}

__device__ __forceinline__ unsigned threadNumber() {
  return threadIdx.x + (blockDim.x * (threadIdx.y + (blockDim.y * threadIdx.z)));
}

/// How many of these lanes come before this thread's.
__device__ __forceinline__ unsigned rankAmong(unsigned lanes) {
  return __popc(lanes & ((1U << (threadNumber() % 32)) - 1));
}

} // namespace mneme::replay
