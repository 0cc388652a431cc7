#include "recorder/Reachability.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace mneme::recorder {
namespace {

constexpr std::uint64_t WordSize = 8;
constexpr std::uint64_t BlockSize = std::uint64_t{4} << 20;

class Search {
public:
  Search(const std::vector<Allocation> &allocations, Device &device)
      : allocations_(&allocations), device_(&device), taken_(allocations.size()),
        lowest_(std::max(toInteger(allocations.front().extent.begin), NearDistance) - NearDistance),
        highest_(toInteger(allocations.back().extent.end) + NearDistance) {}

  void scanBytes(std::string_view bytes, std::size_t stride) {
    for (std::size_t at = 0; at + WordSize <= bytes.size(); at += stride) {
      std::uint64_t word = 0;
      std::memcpy(&word, bytes.data() + at, WordSize);
      if (lowest_ <= word && word <= highest_)
        follow(DeviceAddress{word});
    }
  }

  void scanDevice(Extent extent, std::size_t stride) {
    const std::uint64_t first = (stride - (toInteger(extent.begin) % stride)) % stride;
    for (std::uint64_t offset = first; offset < extent.size(); offset += BlockSize) {
      // Blocks overlap, so that a word which straddles two is seen.
      block_.resize(std::min(BlockSize + WordSize - 1, extent.size() - offset));
      device_->read(extent.begin + offset, block_.data(), block_.size());
      scanBytes(block_, stride);
    }
  }

  void takeWhole(std::size_t index) {
    if (!std::exchange(taken_[index].whole, true))
      pending_.push_back(extentOf(index));
  }

  std::vector<Reached> finish() {
    while (!pending_.empty()) {
      const Extent extent = pending_.back();
      pending_.pop_back();
      scanDevice(extent, WordSize);
    }
    std::vector<Reached> reached;
    for (std::size_t index = 0; index < taken_.size(); ++index)
      if (std::vector<Extent> parts = partsOf(index); !parts.empty())
        reached.push_back({.allocation = (*allocations_)[index], .parts = std::move(parts)});
    return reached;
  }

private:
  struct Taken {
    bool whole = false;
    bool head = false;
    bool tail = false;
  };

  [[nodiscard]] Extent extentOf(std::size_t index) const { return (*allocations_)[index].extent; }

  [[nodiscard]] Extent edgeOf(std::size_t index, bool head) const {
    const Extent all = extentOf(index);
    const DeviceAddress begin = all.begin + (head ? 0 : all.size() - NeighbourShare);
    return {.begin = begin, .end = begin + NeighbourShare};
  }

  [[nodiscard]] std::vector<Extent> partsOf(std::size_t index) const {
    const Taken taken = taken_[index];
    if (taken.whole || (taken.head && taken.tail && extentOf(index).size() <= 2 * NeighbourShare))
      return {extentOf(index)};
    std::vector<Extent> parts;
    if (taken.head)
      parts.push_back(edgeOf(index, true));
    if (taken.tail)
      parts.push_back(edgeOf(index, false));
    return parts;
  }

  void takeEdge(std::size_t index, bool head) {
    Taken &taken = taken_[index];
    if (extentOf(index).size() <= NeighbourShare)
      takeWhole(index);
    else if (!taken.whole && !std::exchange(head ? taken.head : taken.tail, true))
      pending_.push_back(edgeOf(index, head));
  }

  /// A word near an edge may be an end pointer or the base of a one-based array. If it lies in no
  /// allocation it can be nothing else, so the neighbour is taken whole.
  void follow(DeviceAddress word) {
    const auto above = std::ranges::upper_bound(
        *allocations_, word, {}, [](const Allocation &each) { return each.extent.end; });
    const bool inside = above != allocations_->end() && above->extent.begin <= word;
    const auto first = static_cast<std::size_t>(above - allocations_->begin());

    for (std::size_t index = first;
         index < taken_.size() && extentOf(index).begin <= word + NearDistance; ++index) {
      if (inside && index != first)
        takeEdge(index, true);
      else
        takeWhole(index);
    }
    for (std::size_t index = first; index > 0 && word - extentOf(index - 1).end <= NearDistance;
         --index) {
      if (inside)
        takeEdge(index - 1, false);
      else
        takeWhole(index - 1);
    }
  }

  const std::vector<Allocation> *allocations_;
  Device *device_;
  std::vector<Taken> taken_;
  std::vector<Extent> pending_;
  std::string block_;
  std::uint64_t lowest_;
  std::uint64_t highest_;
};

} // namespace

std::vector<Reached> findReachable(const MemoryView &memory,
                                   const std::vector<std::string> &arguments,
                                   const std::vector<GlobalVariable> &globals, Device &device) {
  if (memory.allocations.empty())
    return {};
  Search search(memory.allocations, device);
  for (std::size_t index = 0; index < memory.allocations.size(); ++index)
    if (memory.annotations.touches(memory.allocations[index].extent))
      search.takeWhole(index);
  for (const std::string &argument : arguments)
    search.scanBytes(argument, 1);
  for (const GlobalVariable &global : globals)
    search.scanDevice({.begin = global.address, .end = global.address + global.size}, 1);
  return search.finish();
}

std::vector<Reached> everything(const MemoryView &memory) {
  std::vector<Reached> reached;
  reached.reserve(memory.allocations.size());
  for (const Allocation &allocation : memory.allocations)
    reached.push_back({.allocation = allocation, .parts = {allocation.extent}});
  return reached;
}

} // namespace mneme::recorder
