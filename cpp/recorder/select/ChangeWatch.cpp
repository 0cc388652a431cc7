#include "recorder/select/ChangeWatch.hpp"

#include <cstring>

namespace mneme::recorder {
namespace {

template <class Number> std::uint64_t load(const char *bytes) {
  Number number = 0;
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

std::uint64_t valueOf(const Launch &launch, const Parameter &parameter) {
  const std::string_view bytes = launch.argument(parameter);
  // A copy of a size that is known here takes a fraction of the time.
  if (bytes.size() == sizeof(std::uint64_t))
    return load<std::uint64_t>(bytes.data());
  if (bytes.size() == sizeof(std::uint32_t))
    return load<std::uint32_t>(bytes.data());
  std::uint64_t value = 0;
  bytes.copy(reinterpret_cast<char *>(&value), sizeof value);
  return value;
}

} // namespace

void ChangeWatch::noteFirst(const Launch &launch) {
  const std::scoped_lock lock(mutex_);
  if (hasFirst_)
    return;
  std::vector<Parameter> parameters = launch.parameters();
  std::erase_if(parameters, [](const auto &each) { return each.size > sizeof(Scalar::value); });
  scalars_ = std::vector<Scalar>(parameters.size());
  for (std::size_t at = 0; at < parameters.size(); ++at) {
    scalars_[at].parameter = parameters[at];
    scalars_[at].value = valueOf(launch, parameters[at]);
  }
  firstShape_ = launch.shape();
  hasFirst_ = true;
}

void ChangeWatch::note(const Launch &launch) noexcept {
  try {
    if (!hasFirst_)
      noteFirst(launch);
    const LaunchShape shape = launch.shape();
    if (!shapeHasChanged_ && (shape.grid != firstShape_.grid || shape.block != firstShape_.block))
      shapeHasChanged_ = true;
    for (Scalar &scalar : scalars_)
      if (!scalar.hasChanged && valueOf(launch, scalar.parameter) != scalar.value)
        scalar.hasChanged = true;
  } catch (const std::exception &) {
    return; // The driver refuses a launch whose arguments cannot be read, so it does not count.
  }
}

Changes ChangeWatch::changes() const {
  Changes changes{.arguments = {}, .shape = shapeHasChanged_};
  if (hasFirst_)
    for (const Scalar &scalar : scalars_)
      if (scalar.hasChanged)
        changes.arguments.insert(scalar.parameter.index);
  return changes;
}

} // namespace mneme::recorder
