#include "recorder/DeviceState.hpp"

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
    device_->read(address_ + offset, destination, length);
  }

  Device *device_;
  DeviceAddress address_;
  std::uint64_t size_;
};

Json toJson(const std::array<std::uint32_t, 3> &dimensions) {
  return {{"x", dimensions[0]}, {"y", dimensions[1]}, {"z", dimensions[2]}};
}

} // namespace

std::string toHex(std::string_view bytes) {
  constexpr std::string_view Digits = "0123456789abcdef";
  std::string text;
  for (const char byte : bytes) {
    text += Digits[static_cast<unsigned char>(byte) / 16];
    text += Digits[static_cast<unsigned char>(byte) % 16];
  }
  return text;
}

DeviceState DeviceState::survey(const Launch &launch, const MemoryView &memory, bool captureAll,
                                Device &device) {
  DeviceState state;
  state.capturesAll = captureAll;
  state.snapshot.args = launch.arguments();
  const std::vector<GlobalVariable> globals = launch.globals();
  for (const GlobalVariable &global : globals)
    state.snapshot.globals.push_back(
        {.name = global.name,
         .address = global.address,
         .contents = std::make_shared<DeviceContents>(device, global.address, global.size)});

  for (const Reached &reached : captureAll
                                    ? everything(memory)
                                    : findReachable(memory, state.snapshot.args, globals, device)) {
    state.allocations.push_back(reached.allocation);
    for (const Extent part : reached.parts) {
      state.capturedBytes += part.size();
      for (const auto &[extent, metadata] : memory.annotations.split(part))
        state.snapshot.blobs.push_back(
            {.address = extent.begin,
             .reservedSize = extent.size(),
             .metadata = metadata,
             .contents = std::make_shared<DeviceContents>(device, extent.begin, extent.size())});
    }
  }
  for (const Allocation &allocation : memory.allocations)
    state.leftOutBytes += allocation.extent.size();
  state.leftOutBytes -= state.capturedBytes;
  return state;
}

Json DeviceState::describe(const Launch &launch) const {
  Json arguments = Json::array();
  for (const std::string &argument : snapshot.args)
    arguments.push_back(toHex(argument));
  Json listed = Json::array();
  for (const Allocation &allocation : allocations)
    listed.push_back({{"Address", toString(allocation.extent.begin)},
                      {"Size", allocation.extent.size()},
                      {"Kind", toString(allocation.kind)}});
  const LaunchShape shape = launch.shape();
  return {{"GridDims", toJson(shape.grid)},
          {"BlockDims", toJson(shape.block)},
          {"SharedMem", shape.sharedBytes},
          {"Args", arguments},
          {"CaptureMode", capturesAll ? "full" : "reachable"},
          {"CapturedBytes", capturedBytes},
          {"LeftOutBytes", leftOutBytes},
          {"Allocations", listed},
          {"Launch", launch.details()}};
}

} // namespace mneme::recorder
