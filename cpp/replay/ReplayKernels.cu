// What replay does between launches. Of a plan, each block takes one tile.
#include "replay/Altering.hpp"
#include "replay/TilePlan.hpp"

namespace mneme::replay {
namespace {

using screen::Summary;

__device__ std::uint64_t misalignment(const void *pointer, std::uint64_t alignment) {
  return reinterpret_cast<std::uint64_t>(pointer) % alignment;
}

/// Shares a tile among the block's threads, 16 bytes at a time wherever both sides allow.
template <class OnByte, class OnVector>
__device__ void forEachUnit(const Tile &tile, const OnByte &onByte, const OnVector &onVector) {
  constexpr unsigned Width = sizeof(uint4);
  const auto size = static_cast<unsigned>(tile.size);
  unsigned head = size;
  if (misalignment(tile.source, Width) == misalignment(tile.target, Width))
    head = min(size, static_cast<unsigned>((Width - misalignment(tile.target, Width)) % Width));
  const unsigned vectors = (size - head) / Width;
  const auto *__restrict__ source = reinterpret_cast<const uint4 *>(tile.source + head);
  auto *__restrict__ target = reinterpret_cast<uint4 *>(tile.target + head);
#pragma unroll 4
  for (unsigned index = threadIdx.x; index < vectors; index += blockDim.x)
    onVector(source[index], target[index]);
  for (unsigned index = threadIdx.x; index < size - (vectors * Width); index += blockDim.x) {
    const unsigned at = index < head ? index : index + (vectors * Width);
    onByte(tile.source[at], tile.target[at]);
  }
}

template <class T> __device__ T load(const char *bytes, bool aligned) {
  return aligned ? *reinterpret_cast<const T *>(bytes) : screen::loadElement<T>(bytes);
}

/// The elements of one lane, in the order in which the CPU adds them.
template <class T> __device__ Summary summariseLane(const Tile &tile, unsigned lane) {
  const bool aligned =
      misalignment(tile.source, sizeof(T)) == 0 && misalignment(tile.target, sizeof(T)) == 0;
  const auto count = static_cast<unsigned>(tile.size / sizeof(T));
  Summary total;
  for (unsigned index = lane; index < count; index += screen::Lanes) {
    const T expected = load<T>(tile.source + (index * sizeof(T)), aligned);
    const T actual = load<T>(tile.target + (index * sizeof(T)), aligned);
    total.add(screen::summaryOf(screen::errorUnder(tile.rule, expected, actual), tile.rule));
  }
  return total;
}

constexpr unsigned RegisterPairs = 120;
constexpr unsigned LocalWords = 120;

/// Keeps a block where it is, so that the next must go elsewhere.
__device__ void linger() {
  constexpr long long Cycles = 10'000;
  for (const long long start = clock64(); clock64() - start < Cycles;) {
  }
}

} // namespace

/// Holds a stream until the CPU has queued a timed launch and written `ticket`, so that the time
/// between its events has none of the CPU's work. It gives up after a millisecond, since some tools
/// run each launch to its end before the next is queued.
extern "C" __global__ void mnemeHoldStream(const volatile std::uint64_t *released,
                                           std::uint64_t ticket) {
  constexpr long long Patience = 2'000'000; // Cycles.
  for (const long long start = clock64(); *released < ticket && clock64() - start < Patience;) {
  }
}

extern "C" __global__ void mnemeCopyTiles(const TileTask *tasks, std::uint64_t count) {
  const auto copy = [](const auto &source, auto &target) { target = source; };
  forEachUnit(tileAt(tasks, count, blockIdx.x), copy, copy);
}

/// Does nothing but read the first `reads` vectors, and write the `writes` that follow them. No
/// kernel that moves as many bytes is much faster. Each thread takes four vectors of each kind.
extern "C" __global__ void mnemeStream(uint4 *vectors, std::uint64_t reads, std::uint64_t writes) {
  constexpr std::uint64_t EachThread = 4;
  const std::uint64_t first = (blockIdx.x * EachThread * blockDim.x) + threadIdx.x;
  unsigned bits = 0;
#pragma unroll
  for (std::uint64_t step = 0; step < EachThread; ++step) {
    const std::uint64_t at = first + (step * blockDim.x);
    const uint4 value = at < reads ? vectors[at] : uint4{};
    bits |= value.x | value.y | value.z | value.w;
  }
#pragma unroll
  for (std::uint64_t step = 0; step < EachThread; ++step)
    if (const std::uint64_t at = first + (step * blockDim.x); at < writes)
      vectors[reads + at] = {.x = bits, .y = bits, .z = bits, .w = bits};
  if (bits == 1) // This keeps the loads of a thread that writes nothing.
    vectors[first].x = bits;
}

extern "C" __global__ void mnemeAlter(const Alteration *tasks) {
  const Alteration task = tasks[blockIdx.x];
  alter(task, threadIdx.x, blockDim.x);
}

/// Each block takes all the shared memory that a block can have, and all the registers. So there is
/// one on each multiprocessor.
extern "C" __global__ void __launch_bounds__(256, 1)
    mnemeFillShared(std::uint64_t words, std::uint64_t pattern) {
  extern __shared__ std::uint64_t shared[];
  auto *const filled = static_cast<volatile std::uint64_t *>(shared);
  for (unsigned index = threadIdx.x; index < words; index += blockDim.x)
    filled[index] = pattern;
  __syncthreads();
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): device code cannot index a std::array.
  std::uint64_t registers[RegisterPairs];
#pragma unroll RegisterPairs
  for (unsigned index = 0; index < RegisterPairs; ++index)
    registers[index] = filled[index];
  linger();
#pragma unroll RegisterPairs
  for (unsigned index = 0; index < RegisterPairs; ++index)
    filled[index] = registers[index];
}

/// It fills nearly the stack that each thread has by default. The grid must fill the GPU.
extern "C" __global__ void mnemeFillLocal(std::uint64_t pattern, std::uint64_t words) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): device code cannot index a std::array.
  volatile std::uint64_t stack[LocalWords];
  for (std::uint64_t index = 0; index < LocalWords && index < words; ++index)
    stack[LocalWords - 1 - index] = pattern;
  linger();
}

/// A block has at least one warp.
extern "C" __global__ void mnemeScreenTiles(const TileTask *tasks, std::uint64_t count,
                                            Summary *summaries) {
  const Tile tile = tileAt(tasks, count, blockIdx.x);
  unsigned changedBits = 0;
  forEachUnit(
      tile, [&](char one, char other) { changedBits |= static_cast<unsigned>(one != other); },
      [&](uint4 one, uint4 other) {
        changedBits |=
            (one.x ^ other.x) | (one.y ^ other.y) | (one.z ^ other.z) | (one.w ^ other.w);
      });
  const bool differs = __syncthreads_or(static_cast<int>(changedBits != 0)) != 0;
  if (threadIdx.x >= screen::Lanes)
    return;
  Summary total;
  if (differs) {
    total = screen::withType(tile.rule.type, [&](auto element) {
      return summariseLane<decltype(element)>(tile, threadIdx.x);
    });
    for (unsigned half = screen::Lanes / 2; half > 0; half /= 2) {
      const auto upper = [half](double value) { return __shfl_down_sync(~0U, value, half); };
      total.add({.largest = upper(total.largest),
                 .sum = upper(total.sum),
                 .differing = upper(total.differing),
                 .over = upper(total.over)});
    }
  }
  if (threadIdx.x == 0)
    summaries[blockIdx.x] = total;
}

} // namespace mneme::replay
