// Which bytes count as a NaN or an infinity, when nothing declares their type.
#include "recorder/hunt/NonFinite.hpp"

#include <bit>
#include <cmath>
#include <gtest/gtest.h>
#include <random>

namespace mneme::test {
namespace {

using enum BuiltinDType;

/// Such as "f32 NaN at 20", or "none".
template <class T>
std::string firstIn(const std::vector<T> &values, const std::vector<BuiltinDType> &mentioned = {}) {
  std::string text = "none";
  recorder::findNonFinite(
      {reinterpret_cast<const char *>(values.data()), values.size() * sizeof(T)}, DeviceAddress{0},
      {.wanted = {F64, F32, BF16, F16},
       .mentioned = mentioned,
       .declaredAt = [](DeviceAddress) { return std::nullopt; }},
      [&](const recorder::NonFinite &found) {
        text = found.typeName() + std::string(found.isNan ? " NaN at " : " infinity at ") +
               std::to_string(toInteger(found.address) / sizeof(T));
        return true;
      });
  return text;
}

template <class Make> auto generated(const Make &make) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed, cert-msc32-c, cert-msc51-cpp): it must repeat.
  std::mt19937_64 random(7);
  std::normal_distribution<double> normal;
  std::vector<decltype(make(0.0, std::uint64_t{0}, 0))> values(1 << 17);
  int index = 0;
  for (auto &each : values)
    each = make(normal(random), random(), index++);
  return values;
}

std::uint16_t toBf16(double value) {
  return static_cast<std::uint16_t>(std::bit_cast<std::uint32_t>(static_cast<float>(value)) >> 16);
}

std::uint16_t toF16(double value) {
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value * 0x1p-112));
  return static_cast<std::uint16_t>((bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff));
}

TEST(NonFinite, EachTypeIsFoundAmongItsOwnValuesAndNothingElseIs) {
  const auto check = [](auto values, auto pattern, const std::string &expected) {
    EXPECT_EQ(firstIn(values, {BF16, F16}), "none") << expected;
    values[100'001] = pattern;
    EXPECT_EQ(firstIn(values), expected + " at 100001");
  };
  const auto floats = generated([](double x, auto, int) { return static_cast<float>(x); });
  check(floats, std::bit_cast<float>(0x7fffffffU), "f32 NaN");
  check(floats, -INFINITY, "f32 infinity");
  check(generated([](double x, auto, int) { return x * 1e-40; }), -std::nan(""), "f64 NaN");
  check(generated([](double x, auto, int) { return toBf16(x); }), 0x7fc0, "bf16 NaN");
  check(generated([](double x, auto, int) { return toF16(x); }), 0x7fff, "f16 NaN");
  check(generated([](double x, auto, int) { return toF16(x * 100); }), 0xfc00, "f16 infinity");
}

TEST(NonFinite, IntegersHoldNone) {
  EXPECT_EQ(firstIn(generated([](double, auto bits, int) { return bits; })), "none");
  EXPECT_EQ(firstIn(generated([](double, auto, int at) { return at - 9; })), "none");
  EXPECT_EQ(firstIn(generated([](double, auto, int at) { return std::min(at, 0x7c00); })), "none");
  EXPECT_EQ(firstIn(generated([](double, auto bits, int) { return bits % (1 << 20); })), "none");
  EXPECT_EQ(firstIn(generated([](double, auto, int at) { return at % 3 != 0 ? 0x7fffffff : at; })),
            "none");
  EXPECT_EQ(
      firstIn(generated([](double x, auto, int) { return static_cast<std::int8_t>(x * 25); })),
      "none");
  EXPECT_EQ(firstIn(generated([](double, auto, int at) { return static_cast<float>(at); })),
            "none");
  EXPECT_EQ(firstIn(std::vector<int>(1000, -1)), "none");
}

TEST(NonFinite, ALoneNarrowPatternNeedsItsTypeMentioned) {
  EXPECT_EQ(firstIn(std::vector{std::nanf("")}), "f32 NaN at 0");
  EXPECT_EQ(firstIn(std::vector<std::uint16_t>{0x7fc0}), "none");
  EXPECT_EQ(firstIn(std::vector<std::uint16_t>{0x7fc0}, {BF16}), "bf16 NaN at 0");
  EXPECT_EQ(firstIn(std::vector<std::uint16_t>(64, 0x7fc0)), "bf16 NaN at 0");
  EXPECT_EQ(firstIn(std::vector{std::bit_cast<float>(0x3f807fc0U)}, {BF16}), "none");
}

} // namespace
} // namespace mneme::test
