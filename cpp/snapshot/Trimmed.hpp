#pragma once

#include "mneme/MnemeSnapshot.hpp"

#include <array>
#include <span>

namespace mneme {

/// A first address, and the address after the last.
using AddressSpan = std::array<std::uint64_t, 2>;

/// The snapshot with only those chunks of its buffers that share a byte with `kept`. Of those, a
/// chunk that lies wholly within one of the `blank` spans holds zeros. Both lists ascend.
///
/// Chunks are cut as in `layout`, which is the snapshot's prologue or the snapshot itself. So a
/// prologue and its epilogue keep the same bytes, and a chunk store needs no new chunk. Globals
/// stay whole.
Snapshot trimmed(const Snapshot &snapshot, const Snapshot &layout,
                 std::span<const AddressSpan> kept, std::span<const AddressSpan> blank);

} // namespace mneme
