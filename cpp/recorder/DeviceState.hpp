#pragma once

#include "recorder/Reachability.hpp"

namespace mneme::recorder {

/// The memory that a launch can touch. Its contents are read from the device whenever they are
/// asked for, so that one object is the prologue before the kernel and the epilogue after it, and
/// host memory stays small.
struct DeviceState {
  Snapshot snapshot;
  std::vector<Allocation> allocations;
  bool capturesAll = false;
  std::uint64_t capturedBytes = 0;
  std::uint64_t leftOutBytes = 0;

  /// The device must be idle, and the gate closed for as long as the result is read.
  static DeviceState survey(const Launch &launch, const MemoryView &memory, bool captureAll,
                            Device &device);

  /// The instance's JSON fields that describe the launch and its memory.
  [[nodiscard]] Json describe(const Launch &launch) const;
};

} // namespace mneme::recorder
