/// \file
/// The two halves of the check `races` on a GPU: a log of accesses and barriers, and delays that
/// force an order on warps and blocks.
#pragma once

#include "replay/AccessLog.hpp"
#include "replay/Patches.cuh"

namespace mneme::replay {

/// The results of a LogJob.
struct Tally {
  /// How many events there were. That may be more than the log holds.
  Counter events;
  /// How many barriers the blocks outside the sample have logged, and the complement of the time
  /// at which the first of them was refused. It is 0 if none was.
  Counter barriers;
  Counter refusal;
  /// How many instructions have made a stray access.
  Counter strays;
  /// The id of the grid that is watched, plus 1.
  Counter grid;
};

struct InstructionTally {
  Counter executions;
  Counter strays;
};

struct LogJob {
  Question question;
  Spans spans;
  /// Where the kernel's instructions are. The last one stands for all other code.
  std::uint64_t code;
  std::uint64_t instructionCount;
  const std::uint8_t *traits;
  Tally *tally;
  InstructionTally *instructions;
  /// By a hash of the warp: its last event, if there is no need to log that twice in a row.
  std::uint64_t *lastEvents;
  /// The first stray access of each instruction. They are apart, since the log may fill up.
  Event *strays;
  Event *events;
  std::uint64_t capacity;
  /// Each instruction logs so many accesses in full. After that it logs an ever smaller share of
  /// the lines, and all instructions choose the same lines.
  std::uint64_t quota;
  /// The lines that are always logged. No offset in shared memory is also a global address.
  Spans focus;
  /// The offsets between which the kernel has its static shared memory.
  std::uint64_t sharedStart;
  std::uint64_t sharedStop;
  /// So many bytes after its dynamic shared memory may be CUDA's own.
  std::uint64_t sharedReserve;
  /// Strong accesses may then order others, and so must all be logged.
  std::uint64_t hasFences;
  /// Unless they are 0, the kernel may be launched several times. Only the first launch with so
  /// many blocks, and so many threads in each, is logged.
  std::uint64_t blocks;
  std::uint64_t threads;
};

constexpr unsigned LastEventCount = 1 << 14;
constexpr unsigned MostStrays = 256;
constexpr unsigned MostUnsampledBarriers = 1 << 15;
/// Cooperative groups use the start of the shared memory that CUDA reserves, but not its end.
constexpr unsigned UnusedReserve = 512;
/// The kind of that memory, beside those of a Span.
constexpr std::int64_t Reserved = -5;

__device__ __forceinline__ std::uint32_t scatter(std::uint64_t number) {
  number *= 0x9E3779B97F4A7C15ULL;
  return ((number ^ (number >> 29)) * 0xBF58476D1CE4E5B9ULL) >> 32;
}

/// The first two blocks, the last two, and four to eight between them.
__device__ __forceinline__ bool isSampled() {
  const unsigned block = blockNumber();
  const unsigned count = gridDim.x * gridDim.y * gridDim.z;
  const unsigned step = 1U << max(29 - __clz(static_cast<int>(count)), 0);
  return block < 2 || block + 2 >= count || (block & (step - 1)) == step / 2;
}

__device__ __forceinline__ bool isWatched(const LogJob &job) {
  if (job.blocks == 0)
    return true;
  if (job.blocks != std::uint64_t{gridDim.x} * gridDim.y * gridDim.z ||
      job.threads != std::uint64_t{blockDim.x} * blockDim.y * blockDim.z)
    return false;
  Counter grid = 0;
  asm("mov.u64 %0, %%gridid;" : "=l"(grid));
  if (peek(job.tally->grid) == 0)
    atomicCAS(&job.tally->grid, 0, grid + 1);
  return peek(job.tally->grid) == grid + 1;
}

__device__ __forceinline__ std::uint32_t instructionAt(const LogJob &job, std::uint64_t pc) {
  const std::uint64_t number = (pc - job.code) / InstructionSize;
  return number < job.instructionCount ? number : job.instructionCount - 1;
}

/// The lanes call this together. Each gets the counter's value before all of them, plus its rank.
__device__ __forceinline__ std::uint64_t takeTicket(Counter &counter, unsigned lanes) {
  const unsigned rank = rankAmong(lanes);
  const Counter first = rank == 0 ? atomicAdd(&counter, __popc(lanes)) : 0;
  return __shfl_sync(lanes, first, __ffs(static_cast<int>(lanes)) - 1) + rank;
}

__device__ __forceinline__ std::uint64_t warpNumber() {
  return (std::uint64_t{blockNumber()} * WarpSize) + (threadNumber() / WarpSize);
}

__device__ __forceinline__ std::uint64_t &lastEvent(const LogJob &job) {
  return job.lastEvents[warpNumber() % LastEventCount];
}

/// Polls and shuffles come in long runs, of which the first says all.
__device__ __forceinline__ std::uint64_t runOf(Deed deed, unsigned lanes) {
  return ((((warpNumber() + 1) * 8) + static_cast<unsigned>(deed)) << 32) | lanes;
}

/// The lanes call this together. `run` is 0 for an event that must be logged each time.
__device__ __forceinline__ void append(const LogJob &job, unsigned lanes, Event event,
                                       std::uint64_t run) {
  event.block = blockNumber();
  event.thread = threadNumber();
  event.isSampled = isSampled();
  if (rankAmong(lanes) == 0)
    *static_cast<volatile std::uint64_t *>(&lastEvent(job)) = run;
  if (const std::uint64_t time = takeTicket(job.tally->events, lanes); time < job.capacity)
    job.events[time] = event;
}

__device__ __forceinline__ unsigned ownLane() { return 1U << (threadNumber() % WarpSize); }

__device__ __forceinline__ void logBarrier(const LogJob &job, std::uint64_t pc, Deed deed) {
  if (!isWatched(job))
    return;
  const std::uint32_t instruction = instructionAt(job, pc);
  const unsigned lanes = __match_any_sync(__activemask(), instruction);
  const bool mayRun = deed == Deed::WarpBarrier || deed == Deed::NamedBarrier;
  const std::uint64_t run = mayRun ? runOf(deed, lanes) : 0;
  Tally &tally = *job.tally;
  if (rankAmong(lanes) == 0 && (run == 0 || peek(lastEvent(job)) != run)) {
    if (isSampled() ||
        (peek(tally.refusal) == 0 && atomicAdd(&tally.barriers, 1) < MostUnsampledBarriers))
      append(job, ownLane(), {.value = lanes, .instruction = instruction, .deed = deed}, run);
    else if (peek(tally.refusal) == 0)
      atomicMax(&tally.refusal, ~peek(tally.events));
  }
  __syncwarp(lanes); // No lane may log its next event before this one.
}

__device__ __forceinline__ void logStray(const LogJob &job, Event event) {
  Counter &own = job.instructions[event.instruction].strays;
  event.block = blockNumber();
  event.thread = threadNumber();
  if (peek(own) == 0 && atomicAdd(&own, 1) == 0)
    if (const Counter number = atomicAdd(&job.tally->strays, 1); number < MostStrays)
      job.strays[number] = event;
}

__device__ __forceinline__ bool isInFocus(const LogJob &job, std::uint64_t line) {
  const std::uint64_t at = job.focus.firstAfter(line);
  return at < job.focus.count && job.focus.all[at].start <= line;
}

/// The kind of memory in which the access touches a span, or else 0.
__device__ __forceinline__ std::int64_t kindAt(const LogJob &job, std::uint64_t &address,
                                               std::uint64_t stop) {
  std::int64_t kind = 0;
  for (std::uint64_t at = job.spans.firstAfter(address);
       kind != Outside && at < job.spans.count && job.spans.all[at].start < stop; ++at) {
    kind = job.spans.all[at].position;
    if (kind == Outside && job.spans.all[at].start > address)
      address = job.spans.all[at].start;
  }
  return kind;
}

__device__ __forceinline__ std::int64_t kindInShared(const LogJob &job, std::uint64_t start,
                                                     std::uint64_t stop) {
  unsigned dynamicSize = 0;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(dynamicSize));
  if (start < job.sharedStart)
    return start + UnusedReserve < job.sharedStart ? Reserved : Outside;
  if (stop > job.sharedStop + dynamicSize)
    return stop <= job.sharedStop + dynamicSize + job.sharedReserve ? Reserved : Outside;
  return 0;
}

__device__ __forceinline__ std::uint64_t digestsOf(const void *value, Access access) {
  std::uint64_t digests = 0;
  for (unsigned at = 0; at < access.size; ++at) {
    const unsigned byte = static_cast<const std::uint8_t *>(value)[at];
    digests |= std::uint64_t{(byte + (3 * (byte / 16))) % 16}
               << (4 * ((access.address + at) % LineSize));
  }
  return digests;
}

/// `value` is as the Sanitizer API gives it. Without one, a write has the digests `otherwise`.
__device__ __forceinline__ void logAccess(const LogJob &job, Access access, bool isShared,
                                          const void *value, std::uint64_t otherwise = 0) {
  if (access.size == 0 || !isWatched(job))
    return;
  const unsigned both = access.flags & (Read | Write);
  const Deed deed = both == Read ? Deed::Read : (both == Write ? Deed::Write : Deed::Update);
  access.address &= isShared ? 0xFFFFFF : ~0ULL; // Above that stands the block's rank in a cluster.
  const unsigned offset = access.address % LineSize;
  access.size = min(static_cast<unsigned>(access.size), LineSize - offset);
  unsigned used = (1U << access.size) - 1;
  if (deed == Deed::Read && value != nullptr) // A compiler may load more than it uses.
    used &= *static_cast<const std::uint32_t *>(value);
  if (used == 0)
    return;
  std::uint64_t start = access.address + __ffs(static_cast<int>(used)) - 1;
  const std::uint64_t stop = access.address + 32 - __clz(static_cast<int>(used));
  const std::int64_t kind = isShared ? kindInShared(job, start, stop) : kindAt(job, start, stop);
  Event event{.line = access.address - offset,
              .instruction = instructionAt(job, access.pc),
              .bytes = static_cast<std::uint16_t>(used << offset),
              .deed = deed,
              .isShared = isShared};
  if (kind == Reserved) { // Cooperative groups keep the barriers of their large tiles there.
    if (deed == Deed::Update || (job.traits[event.instruction] & trait::Strong) != 0)
      logBarrier(job, access.pc, Deed::NamedBarrier);
    return;
  }
  if (kind == Outside) {
    event.bytes = 1U << (start % LineSize);
    logStray(job, event);
    return;
  }
  if ((kind == Constant && deed == Deed::Read) || (isShared && !isSampled()))
    return;

  const unsigned lanes = __match_any_sync(__activemask(), event.instruction);
  const std::uint64_t earlier =
      takeTicket(job.instructions[event.instruction].executions, lanes) - rankAmong(lanes);
  const std::uint64_t share = scatter(event.line + (isShared ? blockNumber() * 0x1000000ULL : 0));
  bool isKept = ((share >> 8) * earlier) >> 24 < job.quota || isInFocus(job, event.line);
  std::uint64_t run = 0;
  if (job.hasFences != 0 && !isShared && (job.traits[event.instruction] & trait::Strong) != 0) {
    run = deed == Deed::Read ? runOf(deed, lanes) : 0;
    isKept = isKept || run == 0 || peek(lastEvent(job)) != run;
  }
  const unsigned kept = __ballot_sync(lanes, static_cast<int>(isKept));
  if (isKept) {
    if (deed == Deed::Write)
      event.value = value != nullptr ? digestsOf(value, access) : otherwise;
    append(job, kept, event, kept == lanes ? run : 0);
  }
  __syncwarp(lanes);
}

/// For a copy that runs on its own, of which only the bounds are checked.
__device__ __forceinline__ void logBounds(const LogJob &job, Access access) {
  std::uint64_t start = access.address;
  if (isWatched(job) && kindAt(job, start, start + access.size) == Outside)
    logStray(job, {.line = start - (start % LineSize),
                   .instruction = instructionAt(job, access.pc),
                   .bytes = static_cast<std::uint16_t>(1U << (start % LineSize)),
                   .deed = access.flags == Read ? Deed::Read : Deed::Write});
}

// NOLINTNEXTLINE(performance-enum-size): Python writes every field of a job as 64 bits.
enum class Order : std::uint64_t { Rising, Falling, Shuffled };

struct OrderJob {
  Question question;
  Order order;
  /// If it is not 0, the only delay is one of so many nanoseconds before the first block.
  std::uint64_t hold;
  /// These are results: when the first thread came, and whether the hold has ended.
  Counter start;
  std::uint64_t hasHeld;
};

/// In nanoseconds. Each warp waits for its rank times a step, which is longer if there are few.
constexpr unsigned WarpSpread = 32'000;
constexpr unsigned LongestStep = 4'000;
constexpr unsigned BlockDelay = 50'000;
/// Delays end after this long, and ten times as long in the sampled blocks.
constexpr unsigned DelayBudget = 10'000'000;

__device__ __forceinline__ std::uint64_t now() {
  std::uint64_t nanoseconds = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

/// Waits at a point from which threads start together. Whole blocks do so if it `spansBlocks`.
__device__ __forceinline__ void delay(OrderJob &job, bool spansBlocks) {
  const unsigned lanes = __activemask();
  if (peek(job.start) == 0)
    atomicCAS(&job.start, 0, now());
  const std::uint64_t start = peek(job.start);
  const std::uint64_t arrival = now();
  const unsigned warps = ((blockDim.x * blockDim.y * blockDim.z) + WarpSize - 1) / WarpSize;
  unsigned warp = threadNumber() / WarpSize;
  unsigned isLate = blockNumber() % 2;
  if (job.order == Order::Falling) {
    warp = warps - 1 - warp;
    isLate = 1 - isLate;
  } else if (job.order == Order::Shuffled) {
    warp = scatter(warpNumber() + (arrival / WarpSpread)) % warps;
    isLate = scatter(blockNumber()) % 3;
  }
  std::uint64_t until = arrival + (std::uint64_t{warp} * min(WarpSpread / warps, LongestStep)) +
                        (spansBlocks ? isLate * BlockDelay : 0);
  if (job.hold != 0)
    until = blockNumber() == 0 ? start + job.hold : 0;
  else if (arrival > start + (std::uint64_t{DelayBudget} * (isSampled() ? 10 : 1)))
    until = 0;
  while (now() < until)
    __nanosleep(100);
  if (job.hold != 0 && blockNumber() == 0)
    *static_cast<volatile std::uint64_t *>(&job.hasHeld) = 1;
  __syncwarp(lanes);
}

} // namespace mneme::replay
