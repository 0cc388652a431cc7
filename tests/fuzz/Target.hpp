/// \file
/// A fuzz target must neither crash nor throw, whatever its input. libFuzzer calls it, and so does
/// Seeded.cpp.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string_view>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t *data, std::size_t size);

namespace mneme::fuzz {

inline std::string_view asText(const std::uint8_t *data, std::size_t size) {
  return {reinterpret_cast<const char *>(data), size};
}

inline void require(bool property) {
  if (!property)
    std::abort();
}

} // namespace mneme::fuzz
