#include "recorder/Step.hpp"

#include <nlohmann/json.hpp>

namespace mneme::recorder {
namespace {

template <class Value> std::string bytesOfValue(const Value &value) {
  return {reinterpret_cast<const char *>(&value), sizeof value};
}

} // namespace

std::vector<Parameter> PlainWork::parameters() const {
  std::vector<Parameter> found;
  found.reserve(values.size());
  for (const std::string &each : values)
    found.push_back({.index = found.size(), .offset = 0, .size = each.size()});
  return found;
}

Json PlainWork::details() const { return nullptr; }

std::string PlainWork::contentsOf(const WatchedGlobal &global) const {
  throw std::runtime_error("the program has no global " + global.name);
}

Transfer Transfer::fill(std::uint64_t target, std::uint32_t value, std::size_t elementSize,
                        std::uint64_t count) {
  if (elementSize == 1)
    value = (value & 0xFF) * 0x0101'0101;
  else if (elementSize == 2)
    value = (value & 0xFFFF) * 0x0001'0001;
  return {.target = target, .source = value, .size = elementSize * count, .isFill = true};
}

bool liesOnDevice(const Transfer &transfer, AllocationTable &allocations) {
  const auto isOnDevice = [&](std::uint64_t address) {
    const std::optional<Allocation> found = allocations.holding(DeviceAddress{address});
    return found && !isHostVisible(found->kind) &&
           transfer.size <= found->extent.end - DeviceAddress{address};
  };
  return transfer.size != 0 && isOnDevice(transfer.target) &&
         (transfer.isFill || isOnDevice(transfer.source));
}

std::string Step::argumentFor(const LaunchShape &shape) { return bytesOfValue(shape); }

PlainWork Transfer::asWork() const {
  PlainWork work;
  work.values = {bytesOfValue(target),
                 isFill ? bytesOfValue(static_cast<std::uint32_t>(source)) : bytesOfValue(source),
                 bytesOfValue(size)};
  return work;
}

std::vector<std::string> Step::arguments() const {
  std::vector<std::string> values = work->arguments();
  if (kind == Kind::Launch)
    values.push_back(argumentFor(work->shape()));
  return values;
}

} // namespace mneme::recorder
