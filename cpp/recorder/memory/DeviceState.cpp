#include "recorder/memory/DeviceState.hpp"

#include "snapshot/chunks/Chunk.hpp"
#include "snapshot/chunks/ChunkedContents.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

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

} // namespace

DeviceState DeviceState::find(const Launch &launch, MemoryView memory, bool captureAll,
                              Scanner &scanner) {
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

  state.reached =
      captureAll ? everything(memory) : findReachable(memory, state.outline.args, globals, scanner);
  std::vector<Allocation> taken;
  for (const auto &[allocation, parts] : state.reached) {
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
  for (const Allocation &allocation : memory.allocations)
    state.leftOutBytes += allocation.origin == Origin::Foreign ? 0 : allocation.extent.size();
  for (const Alias &alias : memory.aliases)
    state.leftOutBytes -= alias.extent.size();
  state.leftOutBytes -= state.capturedBytes;
  state.hazards = launch.hazards({.arguments = state.outline.args,
                                  .globals = globals,
                                  .live = memory.allocations,
                                  .reached = taken});
  return state;
}

Manifest DeviceState::digest(Scanner &scanner) const {
  std::vector<Part> all;
  all.reserve(outline.globals.size() + outline.areas.size());
  for (const ChunkedGlobal &global : outline.globals)
    all.push_back({.extent = extentOf(global.memory)});
  for (const auto &[allocation, parts] : reached)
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

Json DeviceState::describe(const Launch &launch) const {
  Json arguments = Json::array();
  for (const std::string &argument : outline.args)
    arguments.push_back(toHex(argument));
  Json listed = Json::array();
  for (const auto &[allocation, parts] : reached)
    listed.push_back({{"Address", toString(allocation.extent.begin)},
                      {"Size", allocation.extent.size()},
                      {"Kind", toString(allocation.kind)}});
  const LaunchShape shape = launch.shape();
  Json fields{{"GridDims", toJson(shape.grid)},
              {"BlockDims", toJson(shape.block)},
              {"SharedMem", shape.sharedBytes},
              {"Args", arguments},
              {"CaptureMode", capturesAll ? "full" : "reachable"},
              {"CapturedBytes", capturedBytes},
              {"LeftOutBytes", leftOutBytes},
              {"Allocations", listed},
              {"Hazards", hazards},
              {"Launch", launch.details()}};
  for (const auto &[extent, original] : aliases)
    fields["Aliases"].push_back({{"Address", toString(extent.begin)},
                                 {"Size", extent.size()},
                                 {"Original", toString(original)}});
  return fields;
}

} // namespace mneme::recorder
