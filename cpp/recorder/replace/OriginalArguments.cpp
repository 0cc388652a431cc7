#include "recorder/replace/OriginalArguments.hpp"

#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

namespace mneme::recorder {
namespace {

template <class Number> std::uint64_t bitsAs(NumberType type, Number number) {
  if (type.kind != NumberType::Kind::Float)
    return static_cast<std::uint64_t>(number);
  return type.size == sizeof(float) ? std::bit_cast<std::uint32_t>(static_cast<float>(number))
                                    : std::bit_cast<std::uint64_t>(static_cast<double>(number));
}

} // namespace

ArgumentPart partIn(const Json &json) {
  return {.argument = json.at(0), .offset = json.at(1), .size = json.at(2)};
}

NumberType typeIn(const Json &json) { return {.kind = json.at(0), .size = json.at(1)}; }

std::uint64_t converted(std::uint64_t bits, NumberType from, NumberType to) {
  const std::size_t unused = 8 * (sizeof bits - from.size);
  if (from.kind == NumberType::Kind::Signed)
    return bitsAs(to, static_cast<std::int64_t>(bits << unused) >> unused);
  if (from.kind == NumberType::Kind::Unsigned)
    return bitsAs(to, bits);
  return from.size == sizeof(float)
             ? bitsAs(to, std::bit_cast<float>(static_cast<std::uint32_t>(bits)))
             : bitsAs(to, std::bit_cast<double>(bits));
}

std::string_view OriginalArguments::bytes(const ArgumentPart &part) const {
  const std::string_view whole = part.argument < parameters.size()
                                     ? launch->argument(parameters[part.argument])
                                     : watched->at(part.argument);
  return whole.substr(std::min(part.offset, whole.size()), part.size);
}

std::uint64_t OriginalArguments::word(const ArgumentPart &part) const {
  const std::string_view own = bytes(part);
  std::uint64_t word = 0;
  // A copy of a size that the compiler knows is one instruction, and every launch makes several.
  if (own.size() == sizeof word)
    std::memcpy(&word, own.data(), sizeof word);
  else if (own.size() == sizeof(std::uint32_t))
    std::memcpy(&word, own.data(), sizeof(std::uint32_t));
  else
    own.copy(reinterpret_cast<char *>(&word), sizeof word);
  return word;
}

} // namespace mneme::recorder
