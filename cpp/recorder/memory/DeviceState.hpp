#pragma once

#include "recorder/memory/Reachability.hpp"
#include "recorder/origin/Interpreter.hpp"
#include "recorder/origin/Ranges.hpp"

namespace mneme::recorder {

inline Extent extentOf(const ChunkedMemory &memory) {
  return {.begin = memory.address, .end = memory.address + memory.size};
}

/// Which memory a launch can touch. It holds none of the contents, so that one object serves for
/// the prologue and the epilogue. The device must be idle, and the gate closed, while it is used.
struct DeviceState {
  /// The layout of the memory, without the digests of its chunks.
  Manifest outline;
  std::vector<Reached> reached;
  /// Those in the reached allocations.
  std::vector<Alias> aliases;
  /// What Kokkos and PyTorch say of the allocations that pointers lead into.
  std::vector<NamedArray> views;
  std::vector<Tensor> tensors;
  std::vector<TextureObject> textures;
  Hazards hazards;
  bool capturesAll = false;
  std::uint64_t capturedBytes = 0;
  std::uint64_t leftOutBytes = 0;

  static DeviceState find(const Launch &launch, MemoryView memory, const PythonState &python,
                          bool captureAll, Scanner &scanner);

  /// The outline with the digests that the memory has now.
  [[nodiscard]] Manifest digest(Scanner &scanner) const;
  /// Its contents are read from the device whenever they are asked for.
  [[nodiscard]] Snapshot live(Device &device) const;

  /// The instance's JSON fields that describe the arguments and the memory.
  [[nodiscard]] Json describe() const;
};

/// The JSON fields of a launch's shape.
Json describeShape(const LaunchShape &shape);

} // namespace mneme::recorder
