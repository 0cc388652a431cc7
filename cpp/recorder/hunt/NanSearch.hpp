#pragma once

#include "recorder/hunt/DeclaredTypes.hpp"
#include "recorder/hunt/NonFinite.hpp"
#include "snapshot/chunks/ChunkReader.hpp"

namespace mneme::recorder {

/// Decides whether a launch that has just ended wrote a NaN or an infinity of its own making. The
/// device must be idle, and the gate closed. Members throw std::exception.
class NanSearch {
public:
  struct Outcome {
    /// A NaN comes before an infinity, and otherwise the lowest address first.
    std::optional<NonFinite> made;
    /// It wrote a NaN, but its inputs held one already.
    bool passedNanOn = false;
  };

  /// \param before Its chunks are in the store of `recordDirectory`.
  /// \param wanted The types to look for in what the launch wrote. Empty for all.
  NanSearch(const std::string &demangledName, const DeviceState &state, const Manifest &before,
            const Manifest &after, Device &device, const std::filesystem::path &recordDirectory,
            const std::vector<BuiltinDType> &wanted);
  NanSearch(const NanSearch &) = delete;
  NanSearch &operator=(const NanSearch &) = delete;

  Outcome run();

private:
  struct ChunkOf {
    const ChunkedMemory *before;
    const ChunkedMemory *after;
    std::uint64_t index;

    [[nodiscard]] Extent extent() const { return chunkOf(extentOf(*before), index); }
    [[nodiscard]] bool hasChanged() const {
      return before->digests[index] != after->digests[index];
    }
  };
  struct Classes {
    std::optional<NonFinite> nan;
    std::optional<NonFinite> infinity;

    void add(const NonFinite &found);
  };

  std::string bytesBefore(const ChunkOf &chunk);
  std::string bytesAfter(const ChunkOf &chunk);
  /// The changed chunks that hold any now, whether or not they did before.
  std::vector<ChunkOf> suspects();
  Classes written();
  [[nodiscard]] Classes inArguments() const;
  Classes inInput(const ChunkedMemory &before, const ChunkedMemory &after);
  [[nodiscard]] bool mayBeInput(const ChunkedMemory &memory) const;

  const DeviceState *state_;
  std::vector<const ChunkedMemory *> before_;
  std::vector<const ChunkedMemory *> after_;
  Device *device_;
  ChunkReader store_;
  DeclaredTypes declared_;
  FloatTypes ofInputs_;
  FloatTypes ofOutputs_;
};

} // namespace mneme::recorder
