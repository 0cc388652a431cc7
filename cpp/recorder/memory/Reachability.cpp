#include "recorder/memory/Reachability.hpp"

namespace mneme::recorder {
namespace {

std::vector<Extent> partsOf(const Allocation &allocation, Marks marks) {
  if (marks == 0 || allocation.origin == Origin::Foreign)
    return {};
  const Extent all = allocation.extent;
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

} // namespace

std::vector<Reached> findReachable(const MemoryView &memory,
                                   const std::vector<std::string> &arguments,
                                   const std::vector<GlobalVariable> &globals, Scanner &scanner) {
  const std::vector<Allocation> &allocations = memory.allocations;
  if (allocations.empty())
    return {};
  PointerSearch search(allocations);
  for (std::size_t index = 0; index < allocations.size(); ++index)
    if (memory.annotations.touches(allocations[index].extent))
      search.mark(index, WholeMark);
  for (const std::string &argument : arguments)
    search.scan(argument, 1);
  std::vector<Extent> variables;
  variables.reserve(globals.size());
  for (const GlobalVariable &global : globals)
    variables.push_back({.begin = global.address, .end = global.address + global.size});
  scanner.searchWords(variables, 1, search);

  for (std::vector<std::size_t> changed; !(changed = search.takeChanged()).empty();) {
    std::vector<Part> parts;
    for (const std::size_t index : changed)
      for (const Extent extent : partsOf(allocations[index], search.marksOf(index)))
        parts.push_back({.extent = extent, .allocation = &allocations[index]});
    scanner.scan(parts, &search);
  }

  std::vector<Reached> reached;
  for (std::size_t index = 0; index < allocations.size(); ++index)
    if (search.marksOf(index) != 0)
      reached.push_back({.allocation = allocations[index],
                         .parts = partsOf(allocations[index], search.marksOf(index))});
  return reached;
}

std::vector<Reached> everything(const MemoryView &memory) {
  std::vector<Reached> reached;
  reached.reserve(memory.allocations.size());
  for (const Allocation &allocation : memory.allocations)
    reached.push_back({.allocation = allocation, .parts = partsOf(allocation, WholeMark)});
  return reached;
}

} // namespace mneme::recorder
