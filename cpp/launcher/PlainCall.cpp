// On Linux, both x86-64 and AArch64 pass integers in one row of registers and floats in another.
// What does not fit follows on the stack, in order and in words of 8 bytes. A function ignores the
// registers and words that it does not need, so one type of call serves all.
#include "launcher/PlainCall.hpp"

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <tuple>

namespace mneme {
namespace {

#ifdef __aarch64__
constexpr std::size_t IntegerRegisters = 8;
#else
constexpr std::size_t IntegerRegisters = 6;
#endif
constexpr std::size_t FloatRegisters = 8;
constexpr std::size_t StackWords = 32;

template <class Number> std::uint64_t widened(const void *argument) {
  Number number{};
  std::memcpy(&number, argument, sizeof number);
  return static_cast<std::uint64_t>(static_cast<std::int64_t>(number));
}

std::uint64_t wordOf(char letter, const void *argument) {
  switch (letter) {
  case 'b':
    return widened<std::int8_t>(argument);
  case 'B':
    return widened<std::uint8_t>(argument);
  case 'h':
    return widened<std::int16_t>(argument);
  case 'H':
    return widened<std::uint16_t>(argument);
  case 'i':
    return widened<std::int32_t>(argument);
  case 'I':
  case 'f':
    return widened<std::uint32_t>(argument);
  default:
    return widened<std::uint64_t>(argument);
  }
}

} // namespace

void callPlain(void (*function)(), std::string_view parameters, const void *const *arguments,
               void *stream) {
  std::array<std::uint64_t, IntegerRegisters> integers{};
  std::array<double, FloatRegisters> floats{};
  std::array<std::uint64_t, StackWords> stack{};
  std::size_t integerCount = 0;
  std::size_t floatCount = 0;
  std::size_t stackCount = 0;
  for (const char letter : parameters) {
    const std::uint64_t word =
        letter == 's' ? reinterpret_cast<std::uintptr_t>(stream) : wordOf(letter, *arguments++);
    const bool isFloat = letter == 'f' || letter == 'd';
    if (isFloat && floatCount < floats.size())
      floats.at(floatCount++) = std::bit_cast<double>(word);
    else if (!isFloat && integerCount < integers.size())
      integers.at(integerCount++) = word;
    else if (stackCount < stack.size())
      stack.at(stackCount++) = word;
    else
      throw std::invalid_argument("it has too many parameters");
  }
  std::apply(
      [&](auto... words) { reinterpret_cast<void (*)(decltype(words)...)>(function)(words...); },
      std::tuple_cat(integers, floats, stack));
}

} // namespace mneme
