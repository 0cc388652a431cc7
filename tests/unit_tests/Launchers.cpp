// The two ways in which a launcher gets its arguments.
#include "launcher/PlainCall.hpp"
#include "mneme/MnemeLauncher.hpp"

#include <array>
#include <gtest/gtest.h>
#include <vector>

namespace {

std::vector<double> launcherGot;

/// It has more integers, and more floats, than registers can pass.
void takesMany(short a, float b, long c, double d, int e, int f, int g, void *stream, int h, int i,
               float j, float k, float l, float m, float n, float o, float p, double q) {
  const auto add = [](auto... each) { launcherGot = {static_cast<double>(each)...}; };
  add(a, b, c, d, e, f, g, *static_cast<int *>(stream), h, i, j, k, l, m, n, o, p, q);
}

TEST(Launchers, APlainCallPassesEachArgumentInItsPlace) {
  const short a = -1;
  const long c = -(1L << 40);
  const std::array<int, 5> ints{5, 6, -7, 9, -10};
  const std::array<float, 8> floats{2.5, 11, 12, 13, 14, 15, 16, 17};
  const std::array<double, 2> doubles{4.5, 18};
  int stream = 8;
  std::vector<const void *> arguments{&a, floats.data(), &c, doubles.data()};
  for (const int &each : ints)
    arguments.push_back(&each);
  for (std::size_t at = 1; at < floats.size(); ++at)
    arguments.push_back(&floats.at(at));
  arguments.push_back(&doubles[1]);
  mneme::callPlain(reinterpret_cast<void (*)()>(takesMany), "hfqdiiisiifffffffd", arguments.data(),
                   &stream);
  EXPECT_EQ(launcherGot, (std::vector<double>{-1, 2.5, c, 4.5, 5, 6, -7, 8, 9, -10, 11, 12, 13, 14,
                                              15, 16, 17, 18}));
}

TEST(Launchers, APlainCallRefusesTooManyParameters) {
  const int number = 0;
  const std::vector<const void *> arguments(64, &number);
  EXPECT_THROW(mneme::callPlain(nullptr, std::string(64, 'i'), arguments.data(), nullptr),
               std::invalid_argument);
}

enum class LauncherStatus : std::uint8_t { Fine, Refused };

LauncherStatus refusesOdd(CUstream_st *stream, const int &size) {
  return stream != nullptr && size % 2 == 0 ? LauncherStatus::Fine : LauncherStatus::Refused;
}

TEST(Launchers, TheEntrySuppliesTheStreamAndReportsAStatus) {
  int size = 2;
  const void *argument = &size;
  EXPECT_EQ(mneme::launcher::enter(&refusesOdd, &argument, &size), nullptr);
  size = 3;
  EXPECT_STREQ(mneme::launcher::enter(&refusesOdd, &argument, &size), "returned the status 1");
}

} // namespace
