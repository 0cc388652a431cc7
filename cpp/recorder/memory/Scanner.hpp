#pragma once

#include "recorder/Vendor.hpp"
#include "recorder/memory/PointerSearch.hpp"

#include <functional>
#include <map>

namespace mneme::recorder {

/// Bytes of an allocation or, without one, of a global.
struct Part {
  Extent extent;
  const Allocation *allocation = nullptr;
};

/// Reads memory to digest its chunks and to find its pointers: on the device where that can, and
/// else through the ring. It keeps the digests, so it serves one moment of an idle device.
class Scanner {
public:
  explicit Scanner(Device &device) : device_(&device) {}

  /// Digests the parts that it has not digested yet. If there is a search, it is given their
  /// aligned words.
  void scan(std::span<const Part> parts, PointerSearch *search = nullptr);
  /// Hands over these parts in pieces, on several threads. Each piece starts at a multiple of
  /// `stride`, and each word at such an address is whole in some piece.
  void searchWords(std::span<const Extent> extents, std::size_t stride,
                   const std::function<void(std::string_view)> &search);

  /// The digests of a part that has been scanned. Memory that a CPU can write may have changed
  /// since.
  [[nodiscard]] const std::vector<Digest> &digestsOf(Extent extent) const {
    return digests_.at(extent);
  }
  [[nodiscard]] std::uint64_t bytesScannedOnDevice() const { return onDevice_; }

private:
  /// Chunks, and where their digests go.
  struct Work {
    std::vector<Extent> chunks;
    std::vector<Digest *> results;
  };

  void plan(Extent extent, Work &work);
  bool scanOnDevice(const Work &work, PointerSearch *search);
  void scanThroughRing(const Work &work, PointerSearch *search);

  Device *device_;
  std::map<Extent, std::vector<Digest>> digests_;
  std::uint64_t onDevice_ = 0;
};

/// A chunk of some memory, by its number.
Extent chunkOf(Extent extent, std::uint64_t index);

} // namespace mneme::recorder
