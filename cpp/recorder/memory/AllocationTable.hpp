#pragma once

#include "recorder/memory/Aliases.hpp"

#include <atomic>
#include <mutex>
#include <optional>

namespace mneme::recorder {

enum class Origin : std::uint8_t {
  Own,
  /// A module's global whose address the application has asked for, and may pass to any kernel.
  Variable,
  /// Another process maps it too.
  Shared,
  /// It may be a multicast mapping, which plain loads must not touch. It is never read.
  Foreign,
  /// A CUDA array, under addresses that only Device::gather knows. The table holds none.
  Array,
};

struct Allocation {
  Extent extent;
  MemoryKind kind;
  /// The context whose end frees it, if there is one.
  const void *owner = nullptr;
  Origin origin = Origin::Own;
  /// Distinguishes this allocation from a later one at the same address. The table sets it.
  std::uint64_t serial = 0;
  /// It is a block of PyTorch's allocator, cut out of an allocation for one capture.
  bool isBlock = false;
};

/// Whether the host can read and write such memory without a call.
inline bool isHostVisible(MemoryKind kind) {
  return kind != MemoryKind::Device && kind != MemoryKind::Pool && kind != MemoryKind::Mapped;
}

/// One vendor's memory at one moment.
struct MemoryView {
  std::vector<Allocation> allocations; ///< Ascending and disjoint.
  AnnotationMap annotations;
  std::vector<Alias> aliases; ///< Ascending, and each within one allocation.
};

/// The application's live allocations, and their annotations, which end with them. Any thread may
/// use it, and it never calls the driver.
class AllocationTable {
public:
  struct Annotated {
    std::uint64_t id = 0; ///< 0 if nothing was annotated.
    const char *problem = nullptr;
  };

  /// Replaces whatever the table still holds at these addresses. Adjacent Mapped ranges of one
  /// origin become one allocation, since one array may span many mappings.
  void add(Allocation allocation);
  [[nodiscard]] std::optional<Allocation> startingAt(DeviceAddress address) const;
  [[nodiscard]] std::optional<Allocation> holding(DeviceAddress address);
  [[nodiscard]] bool holds(DeviceAddress address) { return holding(address).has_value(); }
  [[nodiscard]] bool holdsForeignMemory(Extent extent);
  void markShared(DeviceAddress inside);
  /// Does nothing if another thread has been given the address since.
  void remove(const Allocation &allocation);
  /// The addresses become an allocation only once they can be read.
  void map(const Mapping &mapping);
  void unmap(Extent extent);
  void removeOwnedBy(const void *owner);

  Annotated annotate(DeviceAddress address, std::optional<std::uint64_t> size,
                     const Metadata &metadata);
  void removeAnnotation(std::uint64_t id);
  /// How often an annotated pointer has been given a different rule.
  [[nodiscard]] std::uint64_t ruleChanges() const { return ruleChanges_; }

  [[nodiscard]] MemoryView view(DeviceVendors vendor) const;

  /// Guards all else. Public only so that a fork can hold it.
  mutable std::mutex mutex;

private:
  using Allocations = std::map<DeviceAddress, Allocation>;

  Allocations::iterator firstEndingAfter(DeviceAddress address);
  /// Null if no allocation holds the address.
  Allocation *containing(DeviceAddress address);
  Allocations::iterator erase(Allocations::iterator position);

  Allocations allocations_;
  std::map<DeviceAddress, Mapping> mappings_;
  AnnotationMap annotations_;
  std::uint64_t lastSerial_ = 0;
  std::atomic<std::uint64_t> ruleChanges_{0};
};

} // namespace mneme::recorder
