#include "recorder/sequence/SequenceMemory.hpp"

#include <algorithm>
#include <cstring>

namespace mneme::recorder {
namespace {

/// Moved allocations lie from here on. Linux and the driver put nothing there by themselves.
constexpr std::uint64_t HomeOfMoved = std::uint64_t{0x2A} << 40;
/// A moved allocation keeps its remainder by this, and has at least this much room before it.
constexpr std::uint64_t MovedPage = std::uint64_t{2} << 20;

bool meet(Extent one, Extent other) { return one.begin < other.end && other.begin < one.end; }

std::uint64_t bytesInParts(const Reached &reached) {
  std::uint64_t size = 0;
  for (const Extent part : reached.parts)
    size += part.size();
  return size;
}

} // namespace

Extent SequenceMemory::Piece::placed() const {
  return {.begin = reached.allocation.extent.begin + shift,
          .end = reached.allocation.extent.end + shift};
}

std::vector<SequenceMemory::Piece *> SequenceMemory::live() {
  std::vector<Piece *> found;
  for (Piece &each : pieces_)
    if (!each.isFreed)
      found.push_back(&each);
  return found;
}

DeviceState SequenceMemory::stateOf(std::span<Piece *const> pieces) {
  DeviceState state;
  for (const Piece *each : pieces) {
    state.reached.push_back(each->reached);
    std::ranges::copy(each->latest, std::back_inserter(state.outline.areas));
  }
  return state;
}

std::vector<SequenceMemory::Piece *> SequenceMemory::update(std::span<Piece *const> pieces,
                                                            const Manifest &manifest) {
  std::vector<Piece *> changed;
  auto next = manifest.areas.begin();
  for (Piece *each : pieces) {
    bool isSame = true;
    for (ChunkedArea &area : each->latest) {
      isSame &= area.memory.digests == next->memory.digests;
      area = *next++;
    }
    if (!isSame)
      changed.push_back(each);
  }
  return changed;
}

std::vector<SequenceMemory::Piece *> SequenceMemory::store(std::span<Piece *const> pieces,
                                                           Scanner &scanner, Device &device) {
  if (pieces.empty())
    return {};
  SnapshotStore::Stored stored = store_->store(stateOf(pieces), scanner, device);
  storedBytes_ += stored.traffic.stored;
  if (!keepsCollectionOut_)
    keepsCollectionOut_ = std::move(stored.keepsCollectionOut);
  for (Piece *each : pieces)
    each->isStored = true;
  return update(pieces, *stored.snapshot.manifest);
}

bool SequenceMemory::hasChanged(Scanner &scanner) {
  const std::vector<Piece *> all = live();
  const std::vector<Piece *> changed = update(all, stateOf(all).digest(scanner));
  if (std::ranges::any_of(changed, [](const Piece *each) { return each->reached.isPointedTo; }))
    return true;
  // A mere neighbour is none of the sequence's business, until a step points into it.
  pieces_.remove_if([&](const Piece &each) { return std::ranges::count(changed, &each) != 0; });
  return false;
}

SequenceMemory::Piece *SequenceMemory::admit(Piece fresh) {
  const Extent extent = fresh.reached.allocation.extent;
  fresh.firstStep = steps_;
  bool isTaken = false;
  for (Piece &each : pieces_) {
    const Extent known = each.reached.allocation.extent;
    isTaken |= each.shift == 0 && meet(known, extent);
    if (each.isFreed || !meet(known, extent))
      continue;
    if (known != extent)
      throw std::runtime_error("its memory was mapped anew between two of its steps");
    if (each.name.empty()) // An earlier step may have reached a global through a pointer.
      each.name = fresh.name;
    if (!each.reached.isPointedTo)
      each.firstStep = steps_;
    each.reached.isPointedTo |= fresh.reached.isPointedTo;
    if (bytesInParts(fresh.reached) <= bytesInParts(each.reached))
      return nullptr;
    fresh.shift = each.shift;
    return &(each = std::move(fresh));
  }
  if (isTaken) {
    const std::uint64_t begin = toInteger(extent.begin);
    fresh.shift = HomeOfMoved + movedBytes_ + (begin % MovedPage) - begin;
    movedBytes_ += (extent.size() / MovedPage + 3) * MovedPage;
  }
  return &pieces_.emplace_back(std::move(fresh));
}

void SequenceMemory::add(const DeviceState &state, std::uint64_t module, Scanner &scanner,
                         Device &device) {
  std::vector<Piece *> added;
  const auto take = [&](std::string name, const Reached &reached, std::vector<ChunkedArea> areas) {
    if (Piece *piece = admit({.name = std::move(name),
                              .reached = reached,
                              .before = {},
                              .latest = std::move(areas)}))
      added.push_back(piece);
  };
  for (const auto &[name, memory] : state.outline.globals) {
    const Allocation variable{
        .extent = extentOf(memory), .kind = MemoryKind::Device, .origin = Origin::Variable};
    const bool hasNamesake = std::ranges::count(pieces_, name, &Piece::name) != 0;
    take(hasNamesake ? name + "#" + std::to_string(module) : name,
         {.allocation = variable, .parts = {variable.extent}},
         {{.memory = memory, .kind = variable.kind, .ranges = {}}});
  }
  auto areas = state.outline.areas.begin();
  for (const Reached &each : state.reached) {
    take("", each, {areas, areas + std::ssize(each.parts)});
    areas += std::ssize(each.parts);
  }
  for (const Alias &alias : state.aliases)
    if (std::ranges::count(aliases_, alias.extent, &Alias::extent) == 0)
      aliases_.push_back(alias);

  store(added, scanner, device);
  for (Piece *each : added)
    each->before = each->latest;
}

void SequenceMemory::noteResults(Device &device) {
  Scanner scanner(device);
  const std::vector<Piece *> all = live();
  for (Piece *each : update(all, stateOf(all).digest(scanner)))
    each->isStored = false;
  ++steps_;
}

void SequenceMemory::exposeAll() {
  for (Piece *each : live())
    each->isExposed = true;
}

void SequenceMemory::noteFreed(Extent extent, bool isBlock) {
  for (Piece *each : live()) {
    const Allocation &allocation = each->reached.allocation;
    // What only the last step reaches is its result, even if the program then throws that away.
    const bool isResult = each->isFinal && each->firstStep + 1 == steps_;
    if (isResult || allocation.extent.begin < extent.begin || extent.end < allocation.extent.end)
      continue;
    each->isFreed = true;
    each->isExposed |= !isBlock && isHostVisible(allocation.kind);
  }
}

bool SequenceMemory::owesResults() const {
  return std::ranges::any_of(
      pieces_, [](const Piece &each) { return each.isFreed && each.isExposed && !each.isStored; });
}

void SequenceMemory::storeResults(Device &device, bool isEnd) {
  std::vector<Piece *> owed;
  for (Piece &each : pieces_) {
    each.isFinal = isEnd;
    if (!each.isStored && (each.isFreed ? each.isExposed : isEnd))
      owed.push_back(&each);
  }
  Scanner scanner(device);
  if (!store(owed, scanner, device).empty())
    throw std::runtime_error("the host or other work changed its results before it ended");
}

std::optional<DeviceAddress> SequenceMemory::placeOf(DeviceAddress address) const {
  for (const Piece &each : pieces_)
    if (!each.isFreed && meet(each.reached.allocation.extent, {address, address + 1}))
      return address + each.shift;
  return std::nullopt;
}

void SequenceMemory::movePointers(std::string &argument) const {
  DeviceAddress word{};
  for (std::size_t at = 0; movedBytes_ != 0 && at + sizeof word <= argument.size();
       at += sizeof word) {
    std::memcpy(&word, &argument[at], sizeof word);
    if (const auto place = placeOf(word))
      word = *place;
    else if (const auto last = placeOf(word + ~std::uint64_t{0})) // It ends an array.
      word = *last + 1;
    std::memcpy(&argument[at], &word, sizeof word);
  }
}

DeviceState SequenceMemory::outline() const {
  DeviceState state;
  state.aliases = aliases_;
  for (const Piece &each : pieces_) {
    if (!each.name.empty())
      continue;
    state.reached.emplace_back(each.reached).allocation.extent = each.placed();
    state.capturedBytes += bytesInParts(each.reached);
  }
  std::ranges::sort(state.reached, {}, [](const Reached &each) { return each.allocation.extent; });
  if (movedBytes_ != 0)
    state.hazards["moved"] = "it uses memory again after freeing it, so the record has some arrays "
                             "at other addresses; pointers to them that lie in memory are stale";
  return state;
}

Manifest SequenceMemory::manifest(bool isEpilogue) const {
  Manifest manifest;
  for (const Piece &each : pieces_) {
    for (ChunkedArea area : isEpilogue &&each.isStored ? each.latest : each.before) {
      area.memory.address = area.memory.address + each.shift;
      if (each.name.empty())
        manifest.areas.push_back(std::move(area));
      else
        manifest.globals.push_back({.name = each.name, .memory = std::move(area.memory)});
    }
  }
  std::ranges::sort(manifest.areas, {}, [](const auto &each) { return each.memory.address; });
  return manifest;
}

std::vector<Extent> SequenceMemory::dead() const {
  std::vector<Extent> found;
  for (const Piece &each : pieces_)
    if (each.isFreed && !each.isExposed)
      found.push_back(each.placed());
  return found;
}

} // namespace mneme::recorder
