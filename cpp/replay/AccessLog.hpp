/// \file
/// The log of what a GPU kernel's threads did. RacePatches.cuh writes it, and Conflicts.hpp reads
/// it. python/mneme/devices/cuda/access_log.py has the same layouts and numbers.
///
/// An event is logged just before its instruction runs. So whatever has made a thread wait stands
/// in the log before that thread's next event, and an event's index can serve as its time.
#pragma once

#include <cstdint>

namespace mneme::replay {

/// Accesses are logged and compared by aligned *lines* of this many bytes.
constexpr unsigned LineSize = 16;
constexpr unsigned WarpSize = 32;

enum class Deed : std::uint8_t {
  Read,
  Write,
  /// An atomic.
  Update,
  /// A barrier of the whole block.
  Barrier,
  /// A barrier of some of its warps.
  NamedBarrier,
  /// `__syncwarp`, or a shuffle.
  WarpBarrier,
  /// The two halves of an `mbarrier`, or of a cluster's barrier.
  Arrive,
  Wait,
};

/// One thread's access, or the barrier of some lanes of one warp.
struct Event {
  /// The address of the line. In shared memory it is an offset.
  std::uint64_t line;
  /// For a write, a digest of four bits for each byte of the line. For a barrier, its lanes.
  std::uint64_t value;
  std::uint32_t block;
  /// Its number in the kernel's code.
  std::uint32_t instruction;
  /// A bit for each byte of the line.
  std::uint16_t bytes;
  std::uint16_t thread;
  Deed deed;
  bool isShared;
  /// Only the *sampled* blocks log their shared memory, and all of their barriers.
  bool isSampled;
};

/// What the machine code says of an instruction, as bits.
namespace trait {
/// A volatile or atomic access, which threads may use to signal to each other.
constexpr unsigned Strong = 1;
/// It is strong only among the threads of one block.
constexpr unsigned BlockScoped = 2;
constexpr unsigned BlockFence = 4;
constexpr unsigned DeviceFence = 8;
/// The lanes of a warp run it together, and no event says so.
constexpr unsigned Collective = 16;
constexpr unsigned CompareAndSwap = 32;
} // namespace trait

} // namespace mneme::replay
