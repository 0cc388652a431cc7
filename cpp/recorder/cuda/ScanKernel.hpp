/// \file
/// The work of one GPU thread in the pass that digests chunks and finds pointers. Tests run it on
/// the CPU.
#pragma once

#include "recorder/memory/PointerTable.hpp"
#include "snapshot/chunks/Xxh3.hpp"

#include <cstring>

namespace mneme::recorder::cuda {

constexpr unsigned WordsPerThread = 2;
constexpr unsigned ThreadsPerChunk = xxh3::Accumulators / WordsPerThread;
constexpr unsigned ScanBlockThreads = 64;

/// The kernel's one parameter.
struct ScanJob {
  const Bounds *chunks;
  Digest *digests;
  std::uint64_t count;
  PointerTable table;
  /// One for each of the table's allocations.
  Marks *marks;
};

using ScanLanes = xxh3::Lanes<WordsPerThread>;

MNEME_SHARED ScanLanes::Words loadWords(std::uint64_t address) {
#ifdef __CUDA_ARCH__
  const ulonglong2 words = __ldcs(reinterpret_cast<const ulonglong2 *>(address));
  return {words.x, words.y};
#else
  ScanLanes::Words words;
  std::memcpy(words.data(), reinterpret_cast<const void *>(address), sizeof words);
  return words;
#endif
}

/// Reads nothing from `end` on, where the memory may not be mapped.
MNEME_SHARED ScanLanes::Words loadPadded(std::uint64_t address, std::uint64_t end) {
  if (address + sizeof(ScanLanes::Words) <= end)
    return loadWords(address);
  __uint128_t value = 0;
  for (std::uint64_t at = end; at > address; --at)
    value = (value << 8) | *reinterpret_cast<const std::uint8_t *>(at - 1);
  return {static_cast<std::uint64_t>(value), static_cast<std::uint64_t>(value >> 64)};
}

/// Returns the thread's share of the digest. The chunk is not empty, and is aligned for loadWords.
template <class Mark>
MNEME_SHARED Digest scanShare(const xxh3::Keys &keys, Bounds chunk, unsigned thread,
                              const PointerTable &table, const Mark &mark) {
  ScanLanes lanes(keys, thread * WordsPerThread);
  const auto addBlock = [&](std::uint64_t block, bool last) {
    const std::uint64_t own = block + (thread * sizeof(ScanLanes::Words));
    // All loads are issued before any is waited for.
    std::array<ScanLanes::Words, xxh3::Stripes> words;
    MNEME_UNROLL
    for (unsigned stripe = 0; stripe < xxh3::Stripes; ++stripe) {
      const std::uint64_t address = own + (stripe * xxh3::StripeSize);
      words[stripe] = last ? loadPadded(address, chunk.end) : loadWords(address);
    }
    bool mayLead = false;
    lanes.addBlock(
        [&](unsigned stripe) {
          mayLead |= table.mayLead(words[stripe][0]) || table.mayLead(words[stripe][1]);
          return words[stripe];
        },
        last);
    // The rare block that may hold a pointer is read again, which keeps `words` in registers.
    for (unsigned index = 0; mayLead && index < xxh3::Stripes * WordsPerThread; ++index) {
      const std::uint64_t address = own + (index / WordsPerThread * xxh3::StripeSize) +
                                    (index % WordsPerThread * sizeof(std::uint64_t));
      if (address + sizeof(std::uint64_t) > chunk.end)
        break;
      if (const auto word = *reinterpret_cast<const std::uint64_t *>(address); table.mayLead(word))
        table.follow(word, mark);
    }
  };
  std::uint64_t block = chunk.begin;
  for (; block + xxh3::BlockSize < chunk.end; block += xxh3::BlockSize)
    addBlock(block, false);
  addBlock(block, true);
  return lanes.share();
}

} // namespace mneme::recorder::cuda
