/// \file
/// The rule by which a buffer is verified.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace mneme {

/// Element types. The numbers are stored in snapshots and never change. Those from BF16 on stand
/// apart so that they cannot collide with a type that LLNL's Mneme adds.
enum class BuiltinDType : std::uint8_t {
  U8,
  I8,
  U16,
  I16,
  U32,
  I32,
  U64,
  I64,
  F16,
  F32,
  F64,
  BF16 = 128,
  F8E4M3, ///< It has no infinities, as `__nv_fp8_e4m3` has none.
  F8E5M2,
};

/// How one element's error is measured, with r replayed and e recorded.
enum class ThresholdKind : std::uint8_t {
  Absolute, ///< |r - e|
  Relative, ///< |r - e| / max(|e|, 1e-12)
};

/// What the threshold bounds. The bound is inclusive.
enum class Norm : std::uint8_t {
  None, ///< Each element's error.
  L1,   ///< The sum of the errors.
  L2,   ///< The root of the sum of their squares.
  Linf, ///< The largest error.
};

/// The default value compares bytes exactly.
struct Metadata {
  BuiltinDType builtin = BuiltinDType::U8;
  double threshold = 0;
  ThresholdKind threshold_kind = ThresholdKind::Absolute;
  Norm norm = Norm::None;
  /// A name for reports and compare policies. An empty tag is no tag.
  std::optional<std::string> tag = std::nullopt;
};

/// Bytes per element, or 0 for a number that names no type.
constexpr unsigned elementSize(BuiltinDType type) {
  switch (type) {
  case BuiltinDType::U8:
  case BuiltinDType::I8:
  case BuiltinDType::F8E4M3:
  case BuiltinDType::F8E5M2:
    return 1;
  case BuiltinDType::U16:
  case BuiltinDType::I16:
  case BuiltinDType::F16:
  case BuiltinDType::BF16:
    return 2;
  case BuiltinDType::U32:
  case BuiltinDType::I32:
  case BuiltinDType::F32:
    return 4;
  case BuiltinDType::U64:
  case BuiltinDType::I64:
  case BuiltinDType::F64:
    return 8;
  }
  return 0;
}

} // namespace mneme
