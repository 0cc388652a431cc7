#pragma once

#include "recorder/memory/DeviceState.hpp"

namespace mneme::recorder {

/// The types of a launch's arrays, as far as annotations and the kernel's name give them.
class DeclaredTypes {
public:
  DeclaredTypes(const std::string &demangledName, const DeviceState &state);

  /// U8 stands for any type of integer.
  [[nodiscard]] std::optional<BuiltinDType> at(DeviceAddress address) const;
  /// The 16-bit floats that occur anywhere in the name.
  [[nodiscard]] const std::vector<BuiltinDType> &mentioned() const { return mentioned_; }

private:
  /// Each type holds from its address up to the next one.
  using Spans = std::map<DeviceAddress, std::optional<BuiltinDType>>;

  Spans annotated_;
  Spans pointedTo_;
  std::vector<BuiltinDType> mentioned_;
};

} // namespace mneme::recorder
