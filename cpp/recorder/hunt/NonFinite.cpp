#include "recorder/hunt/NonFinite.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace mneme::recorder {
namespace {

/// Elements are screened in blocks of this many. A block's type is judged by it and its neighbours.
constexpr std::size_t BlockElements = 256;
/// Fewer other values than this prove no type.
constexpr std::size_t LeastWitnesses = 16;

template <class Bits, int MantissaBits, int NearExponents> struct Format {
  using Element = Bits;
  static constexpr Bits Sign = Bits{1} << ((8 * sizeof(Bits)) - 1);
  static constexpr Bits Largest = Sign - 1;
  static constexpr Bits Mantissa = (Bits{1} << MantissaBits) - 1;
  static constexpr Bits Infinity = Largest - Mantissa;
  static constexpr Bits QuietNan = Infinity | (Bits{1} << (MantissaBits - 1));
  static constexpr bool IsNarrow = sizeof(Bits) == 2;

  /// A GPU's NaN has all bits of its mantissa set, and a conversion to a wider type appends zeros.
  static bool isNonFinite(Bits bits) {
    const Bits magnitude = bits & Largest;
    const bool isWidened = !IsNarrow && bits > QuietNan && (bits | (bits - 1)) == Largest;
    return (magnitude == Infinity) | (magnitude == QuietNan) | (bits == Largest) | isWidened;
  }
  static bool isNan(Bits bits) { return (bits & Mantissa) != 0; }
  static int exponentOf(Bits bits) { return static_cast<int>((bits & Largest) >> MantissaBits); }
  static bool isNear(int exponent, int usual) {
    return exponent != 0 && exponent != exponentOf(Infinity) &&
           std::abs(exponent - usual) <= NearExponents;
  }
};

template <class Visit> auto withFormat(BuiltinDType type, const Visit &visit) {
  switch (type) {
  case BuiltinDType::F64:
    return visit(Format<std::uint64_t, 52, 100>());
  case BuiltinDType::BF16:
    return visit(Format<std::uint16_t, 7, 12>());
  case BuiltinDType::F16:
    return visit(Format<std::uint16_t, 10, 4>());
  default:
    return visit(Format<std::uint32_t, 23, 24>());
  }
}

template <class Bits> Bits elementAt(std::string_view bytes, std::size_t index) {
  Bits bits = 0;
  std::memcpy(&bits, bytes.data() + (index * sizeof bits), sizeof bits);
  return bits;
}

/// The witnesses are the values that are neither zero nor a pattern that is looked for. Floats of
/// one array have like magnitudes. Integers, and the lower halves of wider floats, do not.
template <class Kind> bool lookLike(std::string_view bytes, bool isMentioned) {
  using Bits = typename Kind::Element;
  std::vector<int> exponents;
  std::array<std::size_t, 2> patterns{}; // At even places, and at odd ones.
  std::size_t atOddPlaces = 0;
  for (std::size_t index = 0; index < bytes.size() / sizeof(Bits); ++index) {
    const Bits bits = elementAt<Bits>(bytes, index);
    if (Kind::isNonFinite(bits)) {
      ++patterns.at(index % 2);
    } else if ((bits & Kind::Largest) != 0) {
      exponents.push_back(Kind::exponentOf(bits));
      atOddPlaces += index % 2;
    }
  }
  const std::size_t count = exponents.size();
  if (count == 0)
    return !Kind::IsNarrow || isMentioned || std::ranges::min(patterns) >= LeastWitnesses / 2;
  const auto middle = exponents.begin() + static_cast<std::ptrdiff_t>(count / 2);
  std::ranges::nth_element(exponents, middle);
  const auto near = static_cast<std::size_t>(std::ranges::count_if(
      exponents, [usual = *middle](int each) { return Kind::isNear(each, usual); }));
  if (count < LeastWitnesses)
    return near == count && (!Kind::IsNarrow || (isMentioned && count >= 4));
  const bool isBalanced = 4 * std::min(atOddPlaces, count - atOddPlaces) >= count;
  return 5 * near >= 4 * count && (isBalanced || !Kind::IsNarrow);
}

template <class Kind>
bool findOfType(std::string_view bytes, DeviceAddress address, BuiltinDType type,
                const FloatTypes &types, const std::function<bool(const NonFinite &)> &visit) {
  using Bits = typename Kind::Element;
  const std::size_t count = bytes.size() / sizeof(Bits);
  for (std::size_t first = 0; first < count; first += BlockElements) {
    const std::size_t end = std::min(first + BlockElements, count);
    Bits hasAny = 0; // This loop has no branch, so that it is vectorised.
    for (std::size_t index = first; index < end; ++index)
      hasAny |= Kind::isNonFinite(elementAt<Bits>(bytes, index));
    std::optional<bool> looksRight;
    for (std::size_t index = first; hasAny != 0 && index < end; ++index) {
      const Bits bits = elementAt<Bits>(bytes, index);
      if (!Kind::isNonFinite(bits))
        continue;
      const NonFinite found{
          .address = address + (index * sizeof bits), .type = type, .isNan = Kind::isNan(bits)};
      const std::optional<BuiltinDType> declared = types.declaredAt(found.address);
      if (!declared && !looksRight) {
        const std::size_t from = first - std::min(first, BlockElements);
        looksRight = lookLike<Kind>(
            bytes.substr(from * sizeof bits, (end + BlockElements - from) * sizeof bits),
            std::ranges::count(types.mentioned, type) != 0);
      }
      if ((declared ? *declared == type : looksRight.value_or(false)) && visit(found))
        return true;
    }
  }
  return false;
}

} // namespace

const char *NonFinite::typeName() const {
  if (elementSize(type) == 2)
    return type == BuiltinDType::F16 ? "f16" : "bf16";
  return type == BuiltinDType::F32 ? "f32" : "f64";
}

bool findNonFinite(std::string_view bytes, DeviceAddress address, const FloatTypes &types,
                   const std::function<bool(const NonFinite &)> &visit) {
  return std::ranges::any_of(types.wanted, [&](BuiltinDType type) {
    return withFormat(type, [&]<class Kind>(Kind) {
      return findOfType<Kind>(bytes, address, type, types, visit);
    });
  });
}

std::optional<NonFinite> nonFiniteAt(std::string_view bytes, BuiltinDType type) {
  return withFormat(type, [&]<class Kind>(Kind) -> std::optional<NonFinite> {
    using Bits = typename Kind::Element;
    const Bits bits = bytes.size() >= sizeof(Bits) ? elementAt<Bits>(bytes, 0) : 0;
    if (!Kind::isNonFinite(bits))
      return std::nullopt;
    return NonFinite{.address = {}, .type = type, .isNan = Kind::isNan(bits)};
  });
}

} // namespace mneme::recorder
