// The functions that NVIDIA's Sanitizer API calls before each access of a traced kernel to global
// memory. python/mneme/devices/cuda/tracer.py fills in the TraceJob, and reads what they leave.
#include <cstdint>

namespace {

constexpr std::uint64_t PageSize = std::uint64_t{64} << 10;
/// A plane has a bit for each byte of a page.
constexpr std::uint64_t PlaneWords = PageSize / 32;
/// The bits of `flags`, as sanitizer_patching.h has them. An atomic both reads and writes.
constexpr unsigned Read = 1;
constexpr unsigned Write = 2;
constexpr unsigned Prefetch = 8;
constexpr int Success = 0;

/// It ends the warp before the access is made.
constexpr int Abort = 1;
/// For memory that the kernel must not write, and for memory that it must not read and that may not
/// be mapped.
constexpr std::int64_t Unwritable = -1;
constexpr std::int64_t Unreadable = -2;

/// In place of a stray address.
constexpr std::uint64_t Misaligned = 2;
constexpr std::uint64_t VectorSize = 16;
constexpr std::uint64_t InstructionSize = 16;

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
  /// Or else Unwritable or Unreadable.
  std::int64_t position;
};

// NOLINTNEXTLINE(performance-enum-size): Python writes every field of a job as 64 bits.
enum class Question : std::uint64_t {
  /// Sets the slot of each page that is touched to 1.
  Pages,
  /// A slot has three planes: read before any write, written, and read after a write.
  Bytes,
  /// A slot has a plane of the bytes that several threads store to, and then a byte for each byte
  /// of the page, which tells the thread that stored to it first.
  Writers,
  /// Stops the kernel at an access that is misaligned or lies in no span. The marks have a byte for
  /// each instruction, which is set if the instruction has made an access.
  Fence,
};

struct TraceJob {
  Question question;
  /// In ascending order.
  const Span *spans;
  std::uint64_t spanCount;
  /// For each page, the number of its slot, or -1 if it has none.
  std::int32_t *slots;
  std::uint32_t *marks;
  /// These three are results: an address that was accessed in a forbidden way, whether several
  /// threads stored to any byte, and how many bytes were stored to.
  std::uint64_t strayAddress;
  std::uint64_t hasSharedBytes;
  unsigned long long storedBytes;
  /// Where the kernel's instructions are, and their bytes.
  std::uint64_t code;
  std::uint64_t codeSize;
};

__device__ __forceinline__ std::uint32_t peek(const std::uint32_t *word) {
  return *static_cast<const volatile std::uint32_t *>(word);
}

/// Most bits are set already, and a load is far cheaper than an atomic.
__device__ __forceinline__ void setBits(std::uint32_t *word, std::uint32_t bits) {
  if (bits != 0 && (peek(word) & bits) != bits)
    atomicOr(word, bits);
}

/// From 1 to 255. Neighbouring threads never get the same tag, and others rarely.
__device__ __forceinline__ std::uint32_t threadTag() {
  const unsigned block = blockIdx.x + (gridDim.x * (blockIdx.y + (gridDim.y * blockIdx.z)));
  const unsigned thread = threadIdx.x + (blockDim.x * (threadIdx.y + (blockDim.y * threadIdx.z)));
  return 1 + ((thread + (7 * (block % 255))) % 255);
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
      const std::uint32_t written = peek(read + PlaneWords);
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
  const bool isInside = first < job.spanCount && job.spans[first].start <= address &&
                        address + size <= job.spans[first].stop;
  if (size != 0 && !(isAligned && isInside))
    job.strayAddress = isInside ? Misaligned : address | 1;
  // Once one warp is gone, others might wait for it for ever.
  if (*static_cast<volatile std::uint64_t *>(&job.strayAddress) != 0)
    return Abort;
  auto *reached = reinterpret_cast<volatile std::uint8_t *>(job.marks);
  if (pc - job.code < job.codeSize && reached[(pc - job.code) / InstructionSize] == 0)
    reached[(pc - job.code) / InstructionSize] = 1;
  return Success;
}

__device__ __forceinline__ int mark(void *data, Access access) {
  auto &job = *static_cast<TraceJob *>(data);
  const auto [pc, address, size, flags] = access;
  const std::uint64_t stop = address + size;
  std::uint64_t first = 0;
  for (std::uint64_t end = job.spanCount; first < end;) {
    const std::uint64_t middle = (first + end) / 2;
    if (job.spans[middle].stop <= address)
      first = middle + 1;
    else
      end = middle;
  }
  if (job.question == Question::Fence)
    return fence(job, first, access);
  for (; first < job.spanCount && job.spans[first].start < stop; ++first) {
    const Span span = job.spans[first];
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

/// All threads of a warp report the same bulk copy, in blocks of 16 bytes. One of them marks it.
__device__ __forceinline__ int markBulk(void *data, std::uint64_t pc, std::uint64_t address,
                                        unsigned blocks, unsigned flags) {
  unsigned lanesBelow = 0;
  asm("mov.u32 %0, %%lanemask_lt;" : "=r"(lanesBelow));
  const bool isFirst = (__activemask() & lanesBelow) == 0;
  return isFirst ? mark(data, {pc, address, VectorSize * blocks, flags}) : Success;
}

} // namespace

#define MNEME_PATCH extern "C" __device__ __noinline__ int

MNEME_PATCH mnemeOnAccess(void *data, std::uint64_t pc, std::uint64_t address, unsigned size,
                          unsigned flags, const void * /*value*/) {
  return (flags & Prefetch) != 0 ? Success : mark(data, {pc, address, size, flags});
}

MNEME_PATCH mnemeOnAsyncCopy(void *data, std::uint64_t pc, std::uint64_t source,
                             unsigned /*target*/, unsigned size) {
  return source == 0 ? Success : mark(data, {pc, source, size, Read}); // It may only fill zeros.
}

MNEME_PATCH mnemeOnBulkLoad(void *data, std::uint64_t pc, std::uint64_t source, unsigned /*target*/,
                            unsigned /*barrier*/, unsigned blocksAndMulticast,
                            unsigned /*isMulticast*/) {
  return markBulk(data, pc, source, blocksAndMulticast & 0xffffU, Read);
}

MNEME_PATCH mnemeOnBulkStore(void *data, std::uint64_t pc, std::uint64_t target,
                             unsigned /*source*/, unsigned blocksAndMask) {
  return markBulk(data, pc, target, blocksAndMask & 0xffffU, Write);
}

MNEME_PATCH mnemeOnBulkReduction(void *data, std::uint64_t pc, std::uint64_t target,
                                 unsigned /*source*/, unsigned blocks) {
  return markBulk(data, pc, target, blocks, Read | Write);
}
