/// \file
/// Counts what each instruction's accesses cost, in all warps of a launch. A *request* is one
/// instruction of one warp. python/mneme/devices/cuda/counter.py fills in the CountJob.
#pragma once

#include "replay/MarkPatches.cuh"

namespace mneme::replay {

enum class Memory : std::uint8_t { Global, Shared, Local };
constexpr unsigned MemoryCount = 3;

constexpr unsigned SectorSize = 32;
/// Of a cache line, and of one row of all the banks of shared memory.
constexpr unsigned RowSize = 128;
constexpr unsigned BankWidth = 4;

/// Of one instruction in one memory. python/mneme/model/profile.py describes the figures.
struct Counts {
  Counter requests;
  Counter lanes;
  Counter bytes;
  Counter transfers;
  Counter fewestTransfers;
  Counter cacheLines;
  Counter bytesAgain;
  Counter firstBytes;
  Counter firstSectors;
  /// These two are maxima, and not sums.
  Counter hottest;
  Counter flags;
};

/// An address that atomics update, and how often they have.
struct Contended {
  Counter address;
  Counter updates;
};

struct CountJob {
  Question question;
  Spans spans;
  /// As in a TraceJob. A slot has a plane of the bytes that were read, and one of the written ones.
  const std::int32_t *slots;
  std::uint32_t *marks;
  std::uint64_t code;
  /// One more row stands for the instructions of all other functions.
  std::uint64_t instructions;
  /// There are several copies of the table, so that few warps update one counter at a time.
  Counts *tables;
  std::uint64_t tableCount;
  /// A hash table. An address whose place is taken is not counted.
  Contended *contended;
  std::uint64_t contendedCount;
};

/// The lanes that make one request. All of them call each member together.
class Request {
public:
  __device__ __forceinline__ explicit Request(std::uint64_t pc)
      : lanes_(__match_any_sync(__activemask(), static_cast<unsigned>(pc))) {}

  [[nodiscard]] __device__ __forceinline__ bool isLeader() const { return rankAmong(lanes_) == 0; }

  /// The lanes that have this lane's key.
  [[nodiscard]] __device__ __forceinline__ unsigned with(unsigned key) const {
    return __match_any_sync(lanes_, key);
  }

  [[nodiscard]] __device__ __forceinline__ bool isFirstWith(unsigned key) const {
    return rankAmong(with(key)) == 0;
  }

  [[nodiscard]] __device__ __forceinline__ unsigned where(bool holds) const {
    return __ballot_sync(lanes_, static_cast<int>(holds));
  }

  [[nodiscard]] __device__ __forceinline__ unsigned count(bool holds) const {
    return __popc(where(holds));
  }

  /// Whether each lane that `isUsed` has the address of its partner at that distance, if any.
  [[nodiscard]] __device__ __forceinline__ bool pairsUp(unsigned sameAddress, unsigned distance,
                                                        bool isUsed) const {
    const unsigned partner = 1U << ((threadNumber() % 32) ^ distance);
    const unsigned others = where(isUsed) & ~sameAddress;
    return where(isUsed && (others & partner) != 0) == 0;
  }

  __device__ __forceinline__ void end() const { __syncwarp(lanes_); }

private:
  unsigned lanes_;
};

__device__ __forceinline__ Counts &rowOf(const CountJob &job, std::uint64_t pc, Memory memory) {
  const std::uint64_t instruction = ullmin((pc - job.code) / InstructionSize, job.instructions);
  const std::uint64_t table = blockNumber() & (job.tableCount - 1);
  const std::uint64_t row = (table * (job.instructions + 1)) + instruction;
  return job.tables[(row * MemoryCount) + static_cast<unsigned>(memory)];
}

__device__ __forceinline__ void add(Counter &counter, unsigned amount) {
  if (amount != 0)
    atomicAdd(&counter, amount);
}

__device__ __forceinline__ void addRequest(Counts &row, unsigned lanes, unsigned bytes,
                                           unsigned flags) {
  add(row.requests, 1);
  add(row.lanes, lanes);
  add(row.bytes, bytes);
  row.flags = flags & (Read | Write);
}

/// What earlier accesses have done with the bytes of one. All are false outside the record.
struct History {
  /// A load has loaded them, or a store has stored them, as this access does.
  bool isAgain = false;
  /// Otherwise, unless it loads what the kernel has stored itself.
  bool isFirst = false;
  bool isFirstInSector = false;
};

__device__ __forceinline__ History markUse(const CountJob &job, Access access) {
  const std::uint64_t first = job.spans.firstAfter(access.address);
  if (first == job.spans.count || job.spans.all[first].start > access.address)
    return {};
  const Span span = job.spans.all[first];
  const std::uint64_t position = span.position + (access.address - span.start);
  const std::int32_t slot = job.slots[position / PageSize];
  if (slot < 0)
    return {};
  std::uint32_t *read = job.marks + (2 * PlaneWords * slot) + (position % PageSize / 32);
  const bool isLoad = (access.flags & Write) == 0;
  std::uint32_t *word = isLoad ? read : read + PlaneWords;
  const auto own = static_cast<std::uint32_t>(((1ULL << access.size) - 1) << (position % 32));
  // The multiprocessor's cache may answer, since a mark that it shows is never taken back.
  const std::uint32_t earlier = (*word & own) == own ? own : atomicOr(word, own);
  if ((earlier & own) != 0)
    return {.isAgain = true};
  const bool isFirst = !isLoad || (peek(read[PlaneWords]) & own) == 0;
  return {.isFirst = isFirst, .isFirstInSector = isFirst && earlier == 0};
}

__device__ __forceinline__ void countUpdates(const CountJob &job, Counts &row,
                                             std::uint64_t address, unsigned updates) {
  Contended &entry = job.contended[(address * 0x9E3779B97F4A7C15ULL >> 40) % job.contendedCount];
  Counter owner = peek(entry.address);
  if (owner == 0)
    owner = atomicCAS(&entry.address, 0, address);
  if (owner == 0 || owner == address)
    atomicMax(&row.hottest, atomicAdd(&entry.updates, updates) + updates);
}

/// A lane whose address is 0 reads nothing.
__device__ __forceinline__ void countGlobal(const CountJob &job, Access access) {
  const Request request(access.pc);
  const bool isUsed = access.address != 0;
  // Matching 32 bits is faster, and the lanes of a request are hardly ever 4 GiB apart.
  const auto address = static_cast<unsigned>(access.address);
  const unsigned peers = request.with(address);
  const bool isDistinct = isUsed && rankAmong(peers) == 0;
  Counts &row = rowOf(job, access.pc, Memory::Global);
  const History history = isDistinct ? markUse(job, access) : History{};
  if (isDistinct && (access.flags & (Read | Write)) == (Read | Write))
    countUpdates(job, row, access.address, __popc(peers));

  const auto size = static_cast<unsigned>(access.size);
  const unsigned lanes = request.count(isUsed);
  const unsigned bytes = size * request.count(isDistinct);
  const unsigned sectors = request.count(request.isFirstWith(address / SectorSize) && isUsed);
  const unsigned lines = request.count(request.isFirstWith(address / RowSize) && isUsed);
  const unsigned bytesAgain = size * request.count(history.isAgain);
  const unsigned firstBytes = size * request.count(history.isFirst);
  const unsigned firstSectors = request.count(history.isFirstInSector);
  if (request.isLeader()) {
    addRequest(row, lanes, bytes, access.flags);
    add(row.transfers, sectors);
    add(row.fewestTransfers, (bytes + SectorSize - 1) / SectorSize);
    add(row.cacheLines, lines);
    add(row.bytesAgain, bytesAgain);
    add(row.firstBytes, firstBytes);
    add(row.firstSectors, firstSectors);
  }
  request.end();
}

/// A warp is served in groups of lanes that move at most one row of the banks. Each group takes as
/// many wavefronts as its fullest bank has distinct words. A plain load serves two groups at once
/// if its lanes read in pairs. A lane whose size is 0 takes no part.
__device__ __forceinline__ void countShared(const CountJob &job, Access access, bool mayPairUp) {
  const Request request(access.pc);
  const bool isUsed = access.size != 0;
  const auto size = static_cast<unsigned>(access.size);
  const auto address = static_cast<unsigned>(access.address) & 0xFFFFFFU; // Within its block.
  const unsigned width = max(size, BankWidth);
  const unsigned peers = request.with(isUsed ? address : ~0U);
  const bool byOnes = request.pairsUp(peers, 1, isUsed);
  const bool byTwos = request.pairsUp(peers, 2, isUsed);
  const bool pairsUp = mayPairUp && access.flags == Read && (byOnes || byTwos);
  const unsigned groupSize = RowSize / width * (pairsUp ? 2 : 1);
  const unsigned group = (isUsed ? threadNumber() % 32 / groupSize : 7) << 24;

  const bool isAtomic = (access.flags & (Read | Write)) == (Read | Write);
  const bool isFirst = request.isFirstWith(group | (address / width));
  const bool takesTurn = isUsed && (isFirst || isAtomic);
  const unsigned inBank = request.with(group | (address % RowSize / width));
  const unsigned turn = rankAmong(inBank & request.where(takesTurn));
  const bool opensTurn = request.isFirstWith(takesTurn ? group | turn : ~0U);
  const unsigned wavefronts = request.count(opensTurn && takesTurn);
  const unsigned groups = request.count(request.isFirstWith(group) && isUsed);
  const unsigned lanes = request.count(true);
  const unsigned bytes = size * request.count(isUsed && rankAmong(peers) == 0);
  if (request.isLeader()) {
    Counts &row = rowOf(job, access.pc, Memory::Shared);
    addRequest(row, lanes, bytes, access.flags);
    add(row.transfers, wavefronts);
    add(row.fewestTransfers, groups);
  }
  request.end();
}

/// The lanes' words are interleaved in memory, so a request moves whole rows of them.
__device__ __forceinline__ void countLocal(const CountJob &job, Access access) {
  const Request request(access.pc);
  const auto size = static_cast<unsigned>(access.size);
  const unsigned lanes = request.count(true);
  const unsigned rows =
      request.count(request.isFirstWith(static_cast<unsigned>(access.address) / BankWidth));
  if (request.isLeader()) {
    Counts &row = rowOf(job, access.pc, Memory::Local);
    addRequest(row, lanes, lanes * size, access.flags);
    add(row.cacheLines, rows * ((size + BankWidth - 1) / BankWidth));
  }
  request.end();
}

} // namespace mneme::replay
