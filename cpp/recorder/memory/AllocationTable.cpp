#include "recorder/memory/AllocationTable.hpp"

#include <algorithm>

namespace mneme::recorder {

AllocationTable::Allocations::iterator AllocationTable::firstEndingAfter(DeviceAddress address) {
  const auto above = allocations_.upper_bound(address);
  if (above != allocations_.begin() && std::prev(above)->second.extent.end > address)
    return std::prev(above);
  return above;
}

Allocation *AllocationTable::containing(DeviceAddress address) {
  const auto found = firstEndingAfter(address);
  return found != allocations_.end() && found->first <= address ? &found->second : nullptr;
}

AllocationTable::Allocations::iterator AllocationTable::erase(Allocations::iterator position) {
  annotations_.clear(position->second.extent);
  return allocations_.erase(position);
}

void AllocationTable::add(Allocation allocation) {
  if (allocation.extent.size() == 0)
    return;
  const std::scoped_lock lock(mutex);
  const Extent added = allocation.extent;
  auto next = firstEndingAfter(DeviceAddress{toInteger(added.begin) - 1});
  while (next != allocations_.end() && next->first <= added.end) {
    const Extent old = next->second.extent;
    if (allocation.kind == MemoryKind::Mapped && next->second.kind == MemoryKind::Mapped &&
        allocation.origin == next->second.origin) {
      allocation.extent = {.begin = std::min(allocation.extent.begin, old.begin),
                           .end = std::max(allocation.extent.end, old.end)};
      next = allocations_.erase(next);
    } else if (old.begin < added.end && added.begin < old.end) {
      next = erase(next);
    } else {
      ++next;
    }
  }
  allocation.serial = ++lastSerial_;
  allocations_[allocation.extent.begin] = allocation;
}

std::optional<Allocation> AllocationTable::startingAt(DeviceAddress address) const {
  const std::scoped_lock lock(mutex);
  const auto found = allocations_.find(address);
  return found == allocations_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Allocation> AllocationTable::holding(DeviceAddress address) {
  const std::scoped_lock lock(mutex);
  const Allocation *found = containing(address);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

bool AllocationTable::holdsForeignMemory(Extent extent) {
  const std::scoped_lock lock(mutex);
  return std::any_of(firstEndingAfter(extent.begin), allocations_.lower_bound(extent.end),
                     [](const auto &entry) { return entry.second.origin == Origin::Foreign; });
}

void AllocationTable::markShared(DeviceAddress inside) {
  const std::scoped_lock lock(mutex);
  if (Allocation *found = containing(inside); found != nullptr && found->origin == Origin::Own)
    found->origin = Origin::Shared;
}

void AllocationTable::remove(const Allocation &allocation) {
  const std::scoped_lock lock(mutex);
  const auto found = allocations_.find(allocation.extent.begin);
  if (found != allocations_.end() && found->second.serial == allocation.serial)
    erase(found);
}

void AllocationTable::map(const Mapping &mapping) {
  const std::scoped_lock lock(mutex);
  mappings_[mapping.extent.begin] = mapping;
}

void AllocationTable::unmap(Extent extent) {
  const std::scoped_lock lock(mutex);
  mappings_.erase(mappings_.lower_bound(extent.begin), mappings_.lower_bound(extent.end));
  annotations_.clear(extent);
  auto next = firstEndingAfter(extent.begin);
  while (next != allocations_.end() && next->first < extent.end) {
    Allocation rest = next->second;
    const Extent old = rest.extent;
    next = allocations_.erase(next);
    for (const Extent side : {Extent{.begin = old.begin, .end = extent.begin},
                              Extent{.begin = extent.end, .end = old.end}}) {
      rest.extent = side;
      if (side.begin < side.end)
        allocations_[side.begin] = rest;
    }
  }
}

void AllocationTable::removeOwnedBy(const void *owner) {
  const std::scoped_lock lock(mutex);
  for (auto next = allocations_.begin(); next != allocations_.end();)
    next = next->second.owner == owner ? erase(next) : std::next(next);
}

AllocationTable::Annotated AllocationTable::annotate(DeviceAddress address,
                                                     std::optional<std::uint64_t> size,
                                                     const Metadata &metadata) {
  if (size == 0U)
    return {};
  const std::scoped_lock lock(mutex);
  const Allocation *found = containing(address);
  if (found == nullptr || found->origin == Origin::Variable) // Globals are compared exactly.
    return {.id = 0, .problem = "it lies in no allocation that Mneme knows, so it is ignored"};

  Annotated result;
  DeviceAddress end = found->extent.end;
  if (size && *size > end - address)
    result.problem = "its size passes the end of the allocation, so it stops there";
  else if (size)
    end = address + *size;
  else if (address != found->extent.begin)
    end = annotations_.nextStart(address, end);

  if (annotations_.hasOtherRuleAt(address, metadata))
    ++ruleChanges_;
  result.id = annotations_.add({.begin = address, .end = end}, metadata);
  return result;
}

void AllocationTable::removeAnnotation(std::uint64_t id) {
  const std::scoped_lock lock(mutex);
  annotations_.remove(id);
}

MemoryView AllocationTable::view(DeviceVendors vendor) const {
  const std::scoped_lock lock(mutex);
  MemoryView view{.allocations = {}, .annotations = annotations_, .aliases = {}};
  std::vector<Mapping> readable;
  for (const auto &[address, allocation] : allocations_) {
    if ((allocation.kind == MemoryKind::Host) != (vendor == DeviceVendors::Host))
      continue;
    view.allocations.push_back(allocation);
    for (auto next = mappings_.lower_bound(address);
         next != mappings_.end() && next->second.extent.end <= allocation.extent.end; ++next)
      readable.push_back(next->second);
  }
  view.aliases = aliasesAmong(readable);
  return view;
}

} // namespace mneme::recorder
