#include "recorder/origin/LaunchOrigin.hpp"

#include "recorder/origin/Ranges.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace mneme::recorder {
namespace {

constexpr std::size_t MostKnownNames = std::size_t{1} << 16;

/// PyTorch names its ranges as in "aten::add, seq = 3, op_id = 9, sizes = [[8], [8], []], ...".
std::optional<LaunchOrigin::Operator> operatorIn(std::string_view range) {
  constexpr std::string_view Sizes = ", sizes = ";
  constexpr std::string_view Engine = "autograd::engine::evaluate_function: ";
  const std::size_t end =
      std::min({range.find(", seq = "), range.find(", op_id = "), range.find(Sizes)});
  if (end == std::string_view::npos)
    return std::nullopt;
  std::string_view name = range.substr(0, end);
  if (name.starts_with(Engine))
    name.remove_prefix(Engine.size());
  std::string_view shapes;
  if (const std::size_t at = range.find(Sizes); at != std::string_view::npos) {
    shapes = range.substr(at + Sizes.size());
    shapes = shapes.substr(0, shapes.find(", input_op_ids = "));
  }
  return LaunchOrigin::Operator{.name = std::string(name),
                                .shapes = std::string(shapes == "[]" ? "" : shapes)};
}

std::vector<std::string> viewsInArguments(const Launch &launch) {
  std::vector<std::string> names;
  for (const std::string &argument : launch.arguments()) {
    std::uint64_t word = 0;
    for (std::size_t at = 0; at + sizeof word <= argument.size(); at += sizeof word) {
      argument.copy(reinterpret_cast<char *>(&word), sizeof word, at);
      const DeviceAddress address{word};
      for (const NamedArray &array : namedArraysIn({.begin = address, .end = address + 1}))
        if (std::ranges::count(names, array.name) == 0)
          names.push_back(array.name);
    }
  }
  return names;
}

} // namespace

std::string plainNameOf(const Range &range) {
  const std::optional<LaunchOrigin::Operator> found = operatorIn(range.name);
  return found ? found->name : range.name;
}

LaunchOrigin LaunchOrigin::of(const Launch &launch) {
  LaunchOrigin origin;
  for (Range &range : openRanges()) {
    if (range.isLabel) {
      origin.label = std::move(range.name);
    } else if (range.domain == DomainOfModules) {
      origin.modules.push_back(std::move(range.name));
    } else if (std::optional<Operator> found = operatorIn(range.name)) {
      if (!origin.operators.empty() && origin.operators.back().name == found->name)
        origin.operators.pop_back();
      origin.operators.push_back(std::move(*found));
    } else if (!range.name.empty()) {
      origin.ranges.push_back(std::move(range.name));
    }
  }
  if (hasNamedArrays())
    origin.views = viewsInArguments(launch);
  return origin;
}

Json LaunchOrigin::toJson() const {
  Json json = Json::object();
  if (!ranges.empty())
    json["Ranges"] = ranges;
  if (!modules.empty())
    json["Modules"] = modules;
  if (!label.empty())
    json["Label"] = label;
  if (!views.empty())
    json["Views"] = views;
  for (const auto &[name, shapes] : operators)
    json["Operators"].push_back({{"Name", name}, {"Shapes", shapes}});
  for (const auto &[file, line, function, isUsers] : frames)
    json["Frames"].push_back(
        {{"File", file}, {"Line", line}, {"Function", function}, {"IsUsers", isUsers}});
  return json;
}

bool RangeFilter::matches(const std::string &name) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = known_.find(name); known != known_.end())
    return known->second;
  if (known_.size() == MostKnownNames)
    known_.clear();
  return known_.emplace(name, !name.empty() && pattern_->matches(name)).first->second;
}

bool RangeFilter::matches(const LaunchOrigin &origin) {
  const auto isMatch = [this](const std::string &name) { return matches(name); };
  return std::ranges::any_of(origin.ranges, isMatch) || matches(origin.label) ||
         std::ranges::any_of(origin.views, isMatch) ||
         std::ranges::any_of(origin.operators,
                             [this](const LaunchOrigin::Operator &each) {
                               return matches(each.name) ||
                                      (!each.shapes.empty() &&
                                       matches(each.name + " " + each.shapes));
                             }) ||
         std::ranges::any_of(origin.frames, [this](const PythonFrame &each) {
           return matches(each.file + ":" + std::to_string(each.line));
         });
}

} // namespace mneme::recorder
