#include "recorder/hunt/DeclaredTypes.hpp"

#include <algorithm>

namespace mneme::recorder {
namespace {

/// A pointer to bytes or to void may lead to anything, so those are not listed.
constexpr auto Spellings = std::to_array<std::pair<std::string_view, BuiltinDType>>({
    {"float", BuiltinDType::F32},
    {"double", BuiltinDType::F64},
    {"__half", BuiltinDType::F16},
    {"c10::Half", BuiltinDType::F16},
    {"__nv_bfloat16", BuiltinDType::BF16},
    {"c10::BFloat16", BuiltinDType::BF16},
    {"bool", BuiltinDType::U8},
    {"short", BuiltinDType::U8},
    {"int", BuiltinDType::U8},
    {"long", BuiltinDType::U8},
    {"long long", BuiltinDType::U8},
});

/// The last parameter comes first. Empty if the name has no list of them.
std::vector<std::string_view> parametersBackwards(std::string_view name) {
  std::vector<std::string_view> found;
  int depth = 0;
  for (std::size_t end = name.size() - 1, at = name.size(); name.ends_with(')') && at-- > 0;) {
    depth += static_cast<int>(name[at] == ')' || name[at] == '>') -
             static_cast<int>(name[at] == '(' || name[at] == '<');
    if (depth == 0 || (depth == 1 && name[at] == ','))
      found.push_back(name.substr(at + 1, std::exchange(end, at) - at - 1));
    if (depth == 0)
      break;
  }
  return found;
}

std::optional<BuiltinDType> pointeeOf(std::string_view parameter) {
  for (const std::string_view prefix : {" ", "unsigned "})
    parameter.remove_prefix(parameter.starts_with(prefix) ? prefix.size() : 0);
  for (const auto &[spelling, type] : Spellings)
    if (parameter == std::string(spelling) + "*" || parameter == std::string(spelling) + " const*")
      return type;
  return std::nullopt;
}

} // namespace

DeclaredTypes::DeclaredTypes(const std::string &demangledName, const DeviceState &state) {
  for (const auto &[spelling, type] : Spellings)
    if (elementSize(type) == 2 && demangledName.find(spelling) != std::string::npos)
      mentioned_.push_back(type);
  for (const ChunkedArea &area : state.outline.areas) {
    DeviceAddress at = area.memory.address;
    pointedTo_.try_emplace(at);
    for (const auto &[size, metadata] : area.ranges) {
      const bool isTyped = metadata.builtin != Metadata{}.builtin;
      annotated_[at] = isTyped ? std::optional(metadata.builtin) : std::nullopt;
      annotated_.try_emplace(at = at + size);
    }
    pointedTo_.try_emplace(at);
  }
  // A host kernel's first parameter gets no argument, so the two lists are paired from their ends.
  const std::vector<std::string_view> parameters = parametersBackwards(demangledName);
  const std::vector<std::string> &arguments = state.outline.args;
  for (std::size_t back = 0; back < arguments.size(); ++back) {
    const std::string &argument = arguments[arguments.size() - 1 - back];
    const auto type = back < parameters.size() ? pointeeOf(parameters[back]) : std::nullopt;
    std::uint64_t word = 0;
    for (std::size_t offset = 0; offset + sizeof word <= argument.size(); offset += sizeof word) {
      argument.copy(reinterpret_cast<char *>(&word), sizeof word, offset);
      const DeviceAddress address{word};
      if (std::ranges::any_of(state.outline.areas, [&](const ChunkedArea &area) {
            return address - area.memory.address < area.memory.size;
          }))
        pointedTo_[address] = type ? type : pointedTo_[address];
    }
  }
}

std::optional<BuiltinDType> DeclaredTypes::at(DeviceAddress address) const {
  for (const Spans *spans : {&annotated_, &pointedTo_})
    if (const auto above = spans->upper_bound(address);
        above != spans->begin() && std::prev(above)->second)
      return std::prev(above)->second;
  return std::nullopt;
}

} // namespace mneme::recorder
