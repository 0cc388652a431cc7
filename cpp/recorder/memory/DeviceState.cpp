#include "recorder/memory/DeviceState.hpp"

#include "recorder/memory/Blocks.hpp"
#include "snapshot/chunks/Chunk.hpp"
#include "snapshot/chunks/ChunkedContents.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

namespace mneme::recorder {
namespace {

class DeviceContents final : public Contents {
public:
  DeviceContents(Device &device, DeviceAddress address, std::uint64_t size)
      : device_(&device), address_(address), size_(size) {}
  [[nodiscard]] std::uint64_t size() const override { return size_; }

private:
  void fetch(std::uint64_t offset, void *destination, std::size_t length) const override {
    const Extent piece{.begin = address_ + offset, .end = address_ + (offset + length)};
    device_->gather({&piece, 1}, static_cast<char *>(destination));
  }

  Device *device_;
  DeviceAddress address_;
  std::uint64_t size_;
};

Json toJson(const std::array<std::uint32_t, 3> &dimensions) {
  return {{"x", dimensions[0]}, {"y", dimensions[1]}, {"z", dimensions[2]}};
}

/// A record describes no more views, and no more tensors, than this.
constexpr std::size_t MostArrays = 1024;

void findArrays(DeviceState &state, const PythonState &python) {
  std::vector<Extent> targets;
  for (const Reached &each : state.reached)
    if (each.isPointedTo)
      targets.push_back(each.allocation.extent);
  for (const Extent target : hasNamedArrays() ? std::span(targets) : std::span<Extent>())
    std::ranges::move(namedArraysIn(target), std::back_inserter(state.views));
  std::ranges::copy_if(python.tensors, std::back_inserter(state.tensors), [&](const Tensor &each) {
    return !overlapping(each.extent, targets).empty();
  });
  state.views.resize(std::min(state.views.size(), MostArrays));
  // One that is left out might have another type than the rest, at the same address.
  if (state.tensors.size() > MostArrays)
    state.tensors.clear();
}

/// Only arguments of a pointer's size count, since the padding of a structure holds anything.
void addFreedBlocks(DeviceState &state, const PythonState &python) {
  for (std::size_t index = 0; index < state.outline.args.size(); ++index) {
    std::uint64_t word = 0;
    if (state.outline.args[index].size() != sizeof word)
      continue;
    state.outline.args[index].copy(reinterpret_cast<char *>(&word), sizeof word);
    const Extent at{.begin = DeviceAddress{word}, .end = DeviceAddress{word + 1}};
    const Extent near{.begin = DeviceAddress{word - NearDistance}, .end = at.end + NearDistance};
    if (!overlapping(at, python.segments).empty() && overlapping(near, python.blocks).empty())
      state.hazards.emplace(
          "freed", "argument " + std::to_string(index) + " points to " + toString(at.begin) +
                       ", in memory that PyTorch has freed, which is not recorded");
  }
}

void addArrays(std::span<const TextureObject> objects, std::vector<Allocation> &allocations) {
  std::set<Extent> extents;
  for (const TextureObject &each : objects)
    if (each.isInArray && each.obstacle == nullptr && extents.insert(each.memory).second)
      allocations.push_back(
          {.extent = each.memory, .kind = MemoryKind::Device, .origin = Origin::Array});
  if (!extents.empty())
    std::ranges::sort(allocations, {}, &Allocation::extent);
}

void addTextures(DeviceState &state, std::vector<TextureObject> found) {
  for (TextureObject &each : found) {
    const auto above =
        std::ranges::upper_bound(state.reached, each.memory.begin, {},
                                 [](const Reached &own) { return own.allocation.extent.end; });
    const bool isStored = above != state.reached.end() && !above->parts.empty() &&
                          above->allocation.extent.begin <= each.memory.begin;
    if (each.obstacle == nullptr && !isStored)
      each.obstacle = "a global of the kernel's module, or memory that is not recorded";
    if (each.obstacle == nullptr)
      state.textures.push_back(std::move(each));
    else
      state.hazards.emplace(ForeignTexture, std::string("the kernel may use ") +
                                                (each.isSurface ? "surface " : "texture ") +
                                                std::to_string(each.handle) +
                                                ", which Mneme cannot record, since it shows " +
                                                each.obstacle);
  }
}

} // namespace

DeviceState DeviceState::find(const Launch &launch, MemoryView memory, const PythonState &python,
                              bool captureAll, Scanner &scanner) {
  DeviceState state;
  state.capturesAll = captureAll;
  state.outline.args = launch.arguments();
  const std::vector<GlobalVariable> globals = launch.globals();
  for (const auto &[name, address, size] : globals)
    state.outline.globals.push_back(
        {.name = name, .memory = {.address = address, .size = size, .digests = {}}});
  std::erase_if(memory.allocations, [&](const Allocation &allocation) {
    return allocation.origin == Origin::Variable &&
           std::ranges::count(globals, allocation.extent.begin, &GlobalVariable::address) != 0;
  });

  UsableTextures usable = launch.textures();
  addArrays(usable.objects, memory.allocations);
  TextureSearch textures(std::move(usable));
  if (captureAll)
    textures.findAll();

  const std::vector<Allocation> live = memory.allocations;
  if (!captureAll && !python.segments.empty())
    memory.allocations = cutIntoBlocks(memory, python.segments, python.blocks);
  state.reached = captureAll
                      ? everything(memory)
                      : findReachable(memory, state.outline.args, globals, textures, scanner);
  std::vector<Allocation> taken;
  for (const auto &[allocation, parts, isPointedTo] : state.reached) {
    taken.push_back(allocation);
    std::ranges::copy(aliasesIn(allocation.extent, memory.aliases),
                      std::back_inserter(state.aliases));
    for (const Extent part : parts) {
      state.capturedBytes += part.size();
      ChunkedArea &area = state.outline.areas.emplace_back();
      area.memory = {.address = part.begin, .size = part.size(), .digests = {}};
      area.kind = allocation.kind;
      for (const auto &[extent, metadata] : memory.annotations.split(part))
        area.ranges.push_back({.size = extent.size(), .metadata = metadata});
    }
  }
  for (const Allocation &allocation : live)
    state.leftOutBytes += allocation.origin == Origin::Foreign ? 0 : allocation.extent.size();
  for (const Alias &alias : memory.aliases)
    state.leftOutBytes -= alias.extent.size();
  state.leftOutBytes -= state.capturedBytes;
  state.hazards = launch.hazards(
      {.arguments = state.outline.args, .globals = globals, .live = live, .reached = taken});
  if (!captureAll)
    addFreedBlocks(state, python);
  findArrays(state, python);
  addTextures(state, textures.found());
  return state;
}

Manifest DeviceState::digest(Scanner &scanner) const {
  std::vector<Part> all;
  all.reserve(outline.globals.size() + outline.areas.size());
  for (const ChunkedGlobal &global : outline.globals)
    all.push_back({.extent = extentOf(global.memory)});
  for (const auto &[allocation, parts, isPointedTo] : reached)
    for (const Extent part : parts)
      all.push_back({.extent = part, .allocation = &allocation});
  scanner.scan(all);
  Manifest manifest = outline;
  for (ChunkedMemory *memory : memoriesOf(manifest))
    memory->digests = scanner.digestsOf(extentOf(*memory));
  return manifest;
}

Snapshot DeviceState::live(Device &device) const {
  return expand(outline,
                [&](const ChunkedMemory &memory, std::uint64_t offset, std::uint64_t size) {
                  return std::make_shared<DeviceContents>(device, memory.address + offset, size);
                });
}

Json describeShape(const LaunchShape &shape) {
  return {{"GridDims", toJson(shape.grid)},
          {"BlockDims", toJson(shape.block)},
          {"SharedMem", shape.sharedBytes}};
}

Json DeviceState::describe() const {
  Json arguments = Json::array();
  for (const std::string &argument : outline.args)
    arguments.push_back(toHex(argument));
  Json listed = Json::array();
  for (const auto &[allocation, parts, isPointedTo] : reached)
    listed.push_back({{"Address", toString(allocation.extent.begin)},
                      {"Size", allocation.extent.size()},
                      {"Kind", toString(allocation.kind)}});
  Json fields{{"Args", arguments},
              {"CaptureMode", capturesAll ? "full" : "reachable"},
              {"CapturedBytes", capturedBytes},
              {"LeftOutBytes", leftOutBytes},
              {"Allocations", listed},
              {"Hazards", hazards}};
  for (const auto &[extent, original] : aliases)
    fields["Aliases"].push_back({{"Address", toString(extent.begin)},
                                 {"Size", extent.size()},
                                 {"Original", toString(original)}});
  for (const auto &[extent, name] : views)
    fields["Arrays"].push_back(
        {{"Address", toString(extent.begin)}, {"Size", extent.size()}, {"Name", name}});
  for (const auto &[extent, type, sizes] : tensors)
    fields["Arrays"].push_back({{"Address", toString(extent.begin)},
                                {"Size", extent.size()},
                                {"DType", type},
                                {"Shape", sizes}});
  for (const TextureObject &each : textures) {
    Json texture{
        {"Handle", each.handle},
        {"Address", toString(each.memory.begin)},
        {"Size", each.memory.size()},
        {"Digest", toHex({reinterpret_cast<const char *>(&each.digest), sizeof each.digest})}};
    texture.update(*each.description);
    fields["Textures"].push_back(std::move(texture));
  }
  return fields;
}

} // namespace mneme::recorder
