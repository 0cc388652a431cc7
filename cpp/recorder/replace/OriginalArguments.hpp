#pragma once

#include "recorder/Vendor.hpp"

namespace mneme::recorder {

/// Some bytes of one of the original kernel's arguments.
struct ArgumentPart {
  std::size_t argument = 0;
  std::size_t offset = 0;
  std::size_t size = 0;
};

struct NumberType {
  enum class Kind : std::uint8_t { Signed, Unsigned, Float };

  Kind kind = Kind::Signed;
  std::size_t size = 0;
};

ArgumentPart partIn(const Json &json);
NumberType typeIn(const Json &json);

/// The bits of a number, as another type. A float only ever becomes another float.
std::uint64_t converted(std::uint64_t bits, NumberType from, NumberType to);

/// The arguments of one launch of the original kernel.
struct OriginalArguments {
  const Launch *launch;
  std::span<const Parameter> parameters;
  /// The watched globals and textures, by their numbers. Only conditions need them.
  const std::map<std::size_t, std::string> *watched = nullptr;

  /// It is shorter than the part where the launch leaves out padding.
  [[nodiscard]] std::string_view bytes(const ArgumentPart &part) const;
  /// For a part of at most eight bytes.
  [[nodiscard]] std::uint64_t word(const ArgumentPart &part) const;
};

} // namespace mneme::recorder
