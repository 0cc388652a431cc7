#pragma once

#include "binary/CodeImage.hpp"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace mneme::recorder {

/// The executable or shared library of this process that holds some address.
struct LoadedObject {
  std::string name;   ///< As the loader knows it; empty for the executable.
  std::uint64_t bias; ///< What the loader added to the file's addresses.

  static std::optional<LoadedObject> containing(const void *address);
  [[nodiscard]] std::uint64_t offsetOf(const void *address) const {
    return reinterpret_cast<std::uintptr_t>(address) - bias;
  }
  auto operator<=>(const LoadedObject &) const = default;
};

/// Whether this process has any mapping there, as it has for all of CUDA's memory.
bool isMappedOnHost(std::uint64_t address);

/// Reads the file that is mapped at `address`.
/// \throws std::runtime_error if there is none, or it has been deleted or replaced.
std::shared_ptr<const CodeImage> readMappedFile(const void *address);

} // namespace mneme::recorder
