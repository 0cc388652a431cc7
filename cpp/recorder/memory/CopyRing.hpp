#pragma once

#include "recorder/Vendor.hpp"

#include <functional>

namespace mneme::recorder {

/// Pieces of device memory, copied one after the other into a slot of the ring.
struct Batch {
  /// The number of the slot's first piece, counted over all pieces.
  std::size_t first = 0;
  std::span<const Extent> pieces;
  char *bytes = nullptr;

  /// Calls `visit` with each piece's number and bytes.
  template <class Visit> void forEach(const Visit &visit) const {
    const char *next = bytes;
    for (std::size_t index = 0; index < pieces.size(); next += pieces[index++].size())
      visit(first + index, std::string_view(next, pieces[index].size()));
  }
};

/// Hands all pieces, which hold at most Device::SlotSize bytes each, to `consume`, in no particular
/// order. It runs on several threads, each with a lane of its own, while the calling thread copies.
/// Host memory is a few slots, whatever the total.
void streamThroughRing(Device &device, std::span<const Extent> pieces,
                       const std::function<void(unsigned lane, const Batch &)> &consume);

} // namespace mneme::recorder
