#include "recorder/memory/Reachability.hpp"

#include <algorithm>

namespace mneme::recorder {
namespace {

std::vector<Extent> withoutAliases(Extent extent, std::span<const Alias> aliases) {
  std::vector<Extent> parts;
  for (const Alias &alias : aliases) {
    parts.push_back({.begin = extent.begin, .end = alias.extent.begin});
    extent.begin = alias.extent.end;
  }
  parts.push_back(extent);
  std::erase_if(parts, [](Extent part) { return part.size() == 0; });
  return parts;
}

/// A pointer to the start of a tensor is neither an end pointer nor the base of a one-based array,
/// so it takes nothing of the blocks around it.
Marks marksThatCount(const Allocation &allocation, Marks marks) {
  const Marks fromStarts = allocation.isBlock ? 0 : marks >> BesideStart & (HeadMark | TailMark);
  return (marks & (WholeMark | HeadMark | TailMark)) | fromStarts;
}

/// An allocation with aliases is always taken whole, and so are those that hold their originals.
std::vector<Extent> partsOf(const MemoryView &memory, const Allocation &allocation, Marks marks) {
  if (marks == 0 || allocation.origin == Origin::Foreign)
    return {};
  const Extent all = allocation.extent;
  if (const auto aliases = aliasesIn(all, memory.aliases); !aliases.empty())
    return withoutAliases(all, aliases);
  const bool head = (marks & HeadMark) != 0;
  const bool tail = (marks & TailMark) != 0;
  if ((marks & WholeMark) != 0 || all.size() <= (head && tail ? 2 : 1) * NeighbourShare)
    return {all};
  std::vector<Extent> parts;
  if (head)
    parts.push_back({.begin = all.begin, .end = all.begin + NeighbourShare});
  if (tail) {
    const std::uint64_t begin = toInteger(all.end) - NeighbourShare;
    parts.push_back({.begin = DeviceAddress{begin + (-begin % ScanAlignment)}, .end = all.end});
  }
  return parts;
}

/// Of the allocation that holds the address.
std::size_t numberAt(const std::vector<Allocation> &allocations, DeviceAddress address) {
  const auto found = std::ranges::upper_bound(allocations, address, {},
                                              [](const auto &each) { return each.extent.end; });
  return static_cast<std::size_t>(found - allocations.begin());
}

/// Looks for handles in that memory, and marks the texels of all that have been found so far.
void followHandles(std::span<const Extent> extents, const std::vector<Allocation> &allocations,
                   TextureSearch &textures, Scanner &scanner, PointerSearch &search) {
  if (!textures.hasFoundAll())
    scanner.searchWords(extents, sizeof(TextureObject::handle),
                        [&](std::string_view bytes) { textures.scan(bytes); });
  for (const TextureObject &each : textures.found())
    for (std::size_t index = numberAt(allocations, each.memory.begin);
         index < allocations.size() && allocations[index].extent.begin < each.memory.end; ++index)
      search.mark(index, WholeMark);
}

} // namespace

std::vector<Reached> findReachable(const MemoryView &memory,
                                   const std::vector<std::string> &arguments,
                                   const std::vector<GlobalVariable> &globals,
                                   TextureSearch &textures, Scanner &scanner) {
  const std::vector<Allocation> &allocations = memory.allocations;
  if (allocations.empty() && textures.hasFoundAll())
    return {};
  PointerSearch search(allocations);
  const auto marksOf = [&](std::size_t index) {
    return marksThatCount(allocations[index], search.marksOf(index));
  };
  for (std::size_t index = 0; index < allocations.size(); ++index)
    if (memory.annotations.touches(allocations[index].extent))
      search.mark(index, WholeMark);
  for (const std::string &argument : arguments) {
    search.scan(argument, 1);
    textures.scan(argument);
  }
  std::vector<Extent> variables;
  variables.reserve(globals.size());
  for (const GlobalVariable &global : globals)
    variables.push_back({.begin = global.address, .end = global.address + global.size});
  scanner.searchWords(variables, 1, [&](std::string_view bytes) { search.scan(bytes, 1); });
  followHandles(variables, allocations, textures, scanner, search);

  for (std::vector<std::size_t> changed;
       !(changed = search.takeChanged()).empty() || textures.findMissingKinds();) {
    std::vector<Part> parts;
    std::vector<Extent> targets;
    for (const std::size_t index : changed) {
      for (const Extent extent : partsOf(memory, allocations[index], marksOf(index))) {
        parts.push_back({.extent = extent, .allocation = &allocations[index]});
        if ((marksOf(index) & WholeMark) != 0)
          targets.push_back(extent);
      }
      for (const Alias &alias : aliasesIn(allocations[index].extent, memory.aliases))
        search.mark(numberAt(allocations, alias.original), WholeMark);
    }
    scanner.scan(parts, &search);
    followHandles(targets, allocations, textures, scanner, search);
  }

  std::vector<Reached> reached;
  for (std::size_t index = 0; index < allocations.size(); ++index)
    if (marksOf(index) != 0)
      reached.push_back({.allocation = allocations[index],
                         .parts = partsOf(memory, allocations[index], marksOf(index)),
                         .isPointedTo = (marksOf(index) & WholeMark) != 0});
  return reached;
}

std::vector<Reached> everything(const MemoryView &memory) {
  std::vector<Reached> reached;
  reached.reserve(memory.allocations.size());
  for (const Allocation &allocation : memory.allocations)
    reached.push_back({.allocation = allocation, .parts = partsOf(memory, allocation, WholeMark)});
  return reached;
}

} // namespace mneme::recorder
