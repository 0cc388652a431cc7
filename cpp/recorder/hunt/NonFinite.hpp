/// \file
/// Finds NaNs and infinities in bytes of which the type is mostly unknown.
///
/// Only the bit patterns that arithmetic produces count, so an integer -1 is no NaN. Other data
/// holds those patterns too: every 13,000th float has one of bf16 in its lower half. So unless the
/// type is declared, the values around a pattern must look like numbers of its type.
#pragma once

#include "mneme/MnemeSnapshot.hpp"

#include <functional>
#include <span>

namespace mneme::recorder {

struct NonFinite {
  DeviceAddress address;
  BuiltinDType type;
  bool isNan;

  /// As the option `--dtype` spells it.
  [[nodiscard]] const char *typeName() const;
};

struct FloatTypes {
  /// The types to look for, in this order.
  std::vector<BuiltinDType> wanted;
  /// Those that the user or the kernel's name mentions. They need less evidence.
  std::vector<BuiltinDType> mentioned;
  /// The type that is declared for an address, if one is. Any thread may call it.
  std::function<std::optional<BuiltinDType>(DeviceAddress)> declaredAt;
};

/// Calls `visit` for each in the bytes, which start at `address`, until that returns true. Returns
/// whether it did.
bool findNonFinite(std::string_view bytes, DeviceAddress address, const FloatTypes &types,
                   const std::function<bool(const NonFinite &)> &visit);

/// Whether the element at the start of the bytes is a NaN or infinity of that type, and which.
std::optional<NonFinite> nonFiniteAt(std::string_view bytes, BuiltinDType type);

} // namespace mneme::recorder
