#include "recorder/select/ChangeWatch.hpp"

#include <algorithm>

namespace mneme::recorder {
namespace {

std::uint64_t valueOf(const Launch &launch, const Parameter &parameter) {
  std::uint64_t value = 0;
  launch.argument(parameter).copy(reinterpret_cast<char *>(&value), sizeof value);
  return value;
}

} // namespace

void ChangeWatch::note(const Launch &launch) noexcept {
  const std::scoped_lock lock(mutex_);
  try {
    const LaunchShape shape = launch.shape();
    if (!firstShape_) {
      steady_.clear();
      for (const Parameter &parameter : launch.parameters())
        if (parameter.size <= sizeof(Scalar::value))
          steady_.push_back({.parameter = parameter, .value = valueOf(launch, parameter)});
      firstShape_ = shape;
    }
    changes_.shape |= shape.grid != firstShape_->grid || shape.block != firstShape_->block;
    for (auto scalar = steady_.begin(); scalar != steady_.end();) {
      const bool changed = valueOf(launch, scalar->parameter) != scalar->value;
      if (changed)
        changes_.arguments.insert(scalar->parameter.index);
      scalar = changed ? steady_.erase(scalar) : std::next(scalar);
    }
  } catch (const std::exception &) {
    return; // The driver refuses a launch whose arguments cannot be read, so it does not count.
  }
}

Changes ChangeWatch::changes() const {
  const std::scoped_lock lock(mutex_);
  return changes_;
}

} // namespace mneme::recorder
