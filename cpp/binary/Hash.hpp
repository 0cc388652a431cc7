#pragma once

#include <cstdint>
#include <string_view>

namespace mneme {

/// 64-bit FNV-1a. It names kernels, instances and code files, so it must never change.
class Hash {
public:
  Hash &add(std::uint64_t value) {
    for (int shift = 0; shift < 64; shift += 8)
      mix(static_cast<unsigned char>(value >> shift));
    return *this;
  }
  Hash &add(std::string_view bytes) {
    for (const char byte : bytes)
      mix(static_cast<unsigned char>(byte));
    return add(std::uint64_t{bytes.size()});
  }
  [[nodiscard]] std::uint64_t value() const { return state_; }

private:
  void mix(unsigned char byte) { state_ = (state_ ^ byte) * 0x100000001b3; }

  std::uint64_t state_ = 0xcbf29ce484222325;
};

} // namespace mneme
