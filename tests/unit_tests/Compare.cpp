// The C++ entry to the comparison. tests/python/test_comparison_rules.py covers the rules.
#include "mneme/MnemeCompare.hpp"

#include <gtest/gtest.h>
#include <vector>

namespace mneme::test {
namespace {

TEST(CompareBytes, NamesTheFirstAndTheWorstElementAcrossTiles) {
  const std::vector<float> expected(100000, 1);
  std::vector<float> actual = expected;
  actual[5] = 1.25;
  actual[40000] = 2;
  actual[99999] = -3;
  Metadata rule;
  rule.builtin = BuiltinDType::F32;
  rule.threshold = 0.5;
  const auto compare = [&] {
    return compareBytes(expected.data(), actual.data(), actual.size() * sizeof(float), rule);
  };

  const Difference found = compare();
  EXPECT_FALSE(found.passed);
  EXPECT_EQ(found.error, 4);
  EXPECT_EQ(found.badCount, 2U);
  EXPECT_EQ(found.firstBadOffset, 4 * 40000);
  const WorstElement worst = found.worst.value_or(WorstElement{});
  EXPECT_EQ(worst.offset, 4 * 99999);
  EXPECT_EQ(worst.actual, ElementValue{-3.0});

  rule.threshold = 4;
  EXPECT_TRUE(compare().passed);
  rule.norm = Norm::L1;
  EXPECT_EQ(compare().error, 5.25);
  EXPECT_FALSE(compare().passed);
}

} // namespace
} // namespace mneme::test
