/// \file
/// Marks the bytes of global memory that a kernel uses, or keeps it inside them.
/// python/mneme/devices/cuda/tracer.py fills in the TraceJob, and reads the marks.
#pragma once

#include "replay/Patches.cuh"

namespace mneme::replay {

constexpr std::uint64_t PageSize = std::uint64_t{64} << 10;
/// A plane has a bit for each byte of a page.
constexpr std::uint64_t PlaneWords = PageSize / 32;
/// In place of a stray address.
constexpr std::uint64_t Misaligned = 2;

struct TraceJob {
  Question question;
  Spans spans;
  /// For each page, the number of its slot, or -1 if it has none.
  std::int32_t *slots;
  std::uint32_t *marks;
  /// These three are results: an address that was accessed in a forbidden way, whether several
  /// threads stored to any byte, and how many bytes were stored to.
  std::uint64_t strayAddress;
  std::uint64_t hasSharedBytes;
  Counter storedBytes;
  /// Where the kernel's instructions are, and their bytes.
  std::uint64_t code;
  std::uint64_t codeSize;
};

/// Most bits are set already, and a load is far cheaper than an atomic.
__device__ __forceinline__ void setBits(std::uint32_t *word, std::uint32_t bits) {
  if (bits != 0 && (peek(*word) & bits) != bits)
    atomicOr(word, bits);
}

/// From 1 to 255. Neighbouring threads never get the same tag, and others rarely.
__device__ __forceinline__ std::uint32_t threadTag() {
  return 1 + ((threadNumber() + (7 * (blockNumber() % 255))) % 255);
}

/// The bytes lie in one group of 32, which shares a word of each plane.
__device__ __forceinline__ void markGroup(TraceJob &job, std::uint64_t position, unsigned size,
                                          unsigned flags) {
  std::int32_t &slot = job.slots[position / PageSize];
  if (job.question == Question::Pages && slot < 0)
    slot = 1;
  if (job.question == Question::Pages || slot < 0)
    return;
  const auto offset = static_cast<unsigned>(position % PageSize);
  if (job.question == Question::Bytes) {
    const std::uint32_t bits = (~0U >> (32 - size)) << (offset % 32);
    std::uint32_t *read = job.marks + (3 * PlaneWords * slot) + (offset / 32);
    if ((flags & Read) != 0) {
      const std::uint32_t written = peek(read[PlaneWords]);
      setBits(read, bits & ~written);
      setBits(read + (2 * PlaneWords), bits & written);
    }
    if ((flags & Write) != 0)
      setBits(read + PlaneWords, bits);
    return;
  }
  std::uint32_t *shared = job.marks + (9 * PlaneWords * slot);
  const std::uint32_t tags = threadTag() * 0x01010101U;
  unsigned fresh = size;
  for (unsigned at = offset, step = 0; at < offset + size; at += step) {
    step = min(offset + size - at, 4 - (at % 4));
    const std::uint32_t bytes = (~0U >> (32 - (8 * step))) << (8 * (at % 4));
    const std::uint32_t earlier = atomicOr(shared + PlaneWords + (at / 4), tags & bytes) & bytes;
    fresh -= __popc(__vsetne4(earlier, 0));
    const std::uint32_t ofOthers = __vsetne4(earlier, 0) & __vsetne4(earlier, tags);
    if (ofOthers != 0) {
      // The product gathers the lowest bit of each of the four bytes.
      setBits(shared + (at / 32), ((ofOthers * 0x01020408U) >> 24) << (at % 32 / 4 * 4));
      job.hasSharedBytes = 1;
    }
  }
  if (fresh != 0)
    atomicAdd(&job.storedBytes, fresh);
}

/// `first` is the number of the first span that ends after the address.
__device__ __forceinline__ int fence(TraceJob &job, std::uint64_t first, Access access) {
  const auto [pc, address, size, flags] = access;
  const std::uint64_t alignment = size < VectorSize ? size : VectorSize;
  const bool isAligned = (alignment & (alignment - 1)) != 0 || (address & (alignment - 1)) == 0;
  const bool isInside = first < job.spans.count && job.spans.all[first].start <= address &&
                        address + size <= job.spans.all[first].stop;
  if (size != 0 && !(isAligned && isInside))
    job.strayAddress = isInside ? Misaligned : address | 1;
  // Once one warp is gone, others might wait for it for ever.
  if (peek(job.strayAddress) != 0)
    return Abort;
  auto *reached = reinterpret_cast<volatile std::uint8_t *>(job.marks);
  if (pc - job.code < job.codeSize && reached[(pc - job.code) / InstructionSize] == 0)
    reached[(pc - job.code) / InstructionSize] = 1;
  return Success;
}

__device__ __forceinline__ int mark(TraceJob &job, Access access) {
  const auto [pc, address, size, flags] = access;
  const std::uint64_t stop = address + size;
  std::uint64_t first = job.spans.firstAfter(address);
  if (job.question == Question::Fence)
    return fence(job, first, access);
  for (; first < job.spans.count && job.spans.all[first].start < stop; ++first) {
    const Span span = job.spans.all[first];
    const std::uint64_t from = address > span.start ? address : span.start;
    if (span.position == Unwritable && (flags & Write) != 0)
      job.strayAddress = from;
    if (span.position == Unreadable && (flags & Read) != 0) {
      job.strayAddress = from;
      return Abort;
    }
    if (span.position < 0 || (job.question == Question::Writers && (flags & Read) != 0))
      continue;
    std::uint64_t position = span.position + (from - span.start);
    const std::uint64_t end = position + ((stop < span.stop ? stop : span.stop) - from);
    while (position < end) {
      const std::uint64_t next = (position | 31) + 1 < end ? (position | 31) + 1 : end;
      markGroup(job, position, static_cast<unsigned>(next - position), flags);
      position = next;
    }
  }
  return Success;
}

/// Marks the box that a tensor map copies at these coordinates. NVIDIA does not document a map's
/// fields; they are where ptxas has `tensormap.replace` write them. It marks nothing for a map that
/// interleaves, skips or packs its elements, and the footprint's proof then fails.
__device__ __forceinline__ void markBox(TraceJob &job, Access access, const std::int32_t *corner) {
  const auto *map = reinterpret_cast<const std::uint32_t *>(access.address);
  const unsigned rank = 1 + (map[2] >> 4 & 7);
  const unsigned type = map[2] >> 7 & 15;
  if (job.question == Question::Fence || type > 10 || (map[2] >> 11 & 3) != 0 ||
      (map[13] & 0x7FFF) != 0)
    return;
  const std::uint64_t elementSize = 1U << (0x13221332210ULL >> (4 * type) & 3);
  const auto boxSize = [&](unsigned axis) {
    return 1 + (axis == 0 ? map[13] >> 24 : map[14] >> (8 * (axis - 1)) & 255);
  };
  const std::int64_t first = max(corner[0], 0);
  const std::int64_t end = llmin(corner[0] + static_cast<int>(boxSize(0)), map[8] + 1LL);
  for (unsigned row = 0; first < end; ++row) {
    std::uint64_t address = (map[0] | std::uint64_t{map[1]} << 32) + (first * elementSize);
    unsigned rest = row;
    bool isInside = true;
    for (unsigned axis = 1; axis < rank; rest /= boxSize(axis++)) {
      const std::int64_t index = corner[axis] + static_cast<int>(rest % boxSize(axis));
      const std::uint64_t high = map[7] >> (4 * (axis - 1)) & 15;
      address += index * ((map[2 + axis] | high << 32) << 4);
      isInside = isInside && index >= 0 && index <= map[8 + axis];
    }
    if (rest != 0)
      return;
    if (isInside)
      mark(job, {access.pc, address, (end - first) * elementSize, access.flags});
  }
}

} // namespace mneme::replay
