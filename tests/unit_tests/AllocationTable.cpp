#include "recorder/memory/AllocationTable.hpp"

#include <gtest/gtest.h>

namespace mneme::recorder {
namespace {

Extent extent(std::uint64_t begin, std::uint64_t end) {
  return {.begin = DeviceAddress{begin}, .end = DeviceAddress{end}};
}

class Table : public testing::Test {
protected:
  void add(std::uint64_t begin, std::uint64_t end, MemoryKind kind = MemoryKind::Device) {
    table.add({.extent = extent(begin, end), .kind = kind});
  }

  AllocationTable::Annotated annotate(std::uint64_t address, std::optional<std::uint64_t> size,
                                      const char *tag, double threshold = 0) {
    return table.annotate(DeviceAddress{address}, size,
                          {.builtin = BuiltinDType::F32, .threshold = threshold, .tag = tag});
  }

  /// Each piece of each allocation, as in "100-200:tag".
  std::string pieces() const {
    std::string text;
    const MemoryView view = table.view(DeviceVendors::CUDA);
    for (const Allocation &allocation : view.allocations)
      for (const auto &[part, metadata] : view.annotations.split(allocation.extent))
        text += (text.empty() ? "" : " ") + std::to_string(toInteger(part.begin)) + "-" +
                std::to_string(toInteger(part.end)) + (metadata.tag ? ":" + *metadata.tag : "");
    return text;
  }

  AllocationTable table;
};

TEST_F(Table, ALateFreeSparesTheAddressesNextOwner) {
  add(100, 200);
  const Allocation first = table.view(DeviceVendors::CUDA).allocations.at(0);
  add(100, 150);
  table.remove(first);
  EXPECT_EQ(pieces(), "100-150");
}

TEST_F(Table, OnlyMappingsJoinAndUnmappingSplitsThem) {
  add(100, 200);
  add(400, 500, MemoryKind::Mapped);
  add(200, 300, MemoryKind::Mapped);
  annotate(200, 40, "kept");
  add(300, 400, MemoryKind::Mapped);
  add(500, 600);
  EXPECT_EQ(pieces(), "100-200 200-240:kept 240-500 500-600");
  table.unmap(extent(300, 400));
  EXPECT_EQ(pieces(), "100-200 200-240:kept 240-300 400-500 500-600");
}

TEST_F(Table, EachVendorSeesItsOwnMemory) {
  add(100, 200, MemoryKind::Host);
  add(300, 400, MemoryKind::Pinned);
  EXPECT_EQ(pieces(), "300-400");
  EXPECT_EQ(table.view(DeviceVendors::Host).allocations.at(0).extent, extent(100, 200));
}

TEST_F(Table, TheLaterAnnotationWins) {
  add(100, 200);
  annotate(100, std::nullopt, "all");
  const std::uint64_t middle = annotate(120, 20, "middle").id;
  annotate(132, 20, "late");
  EXPECT_EQ(pieces(), "100-120:all 120-132:middle 132-152:late 152-200:all");
  table.removeAnnotation(middle);
  EXPECT_EQ(pieces(), "100-120:all 120-132 132-152:late 152-200:all");
  annotate(100, std::nullopt, "again");
  EXPECT_EQ(pieces(), "100-200:again");
}

TEST_F(Table, AnInteriorPointerCoversUpToTheNextAnnotation) {
  add(100, 200);
  add(200, 300);
  annotate(240, 8, "other");
  annotate(160, std::nullopt, "end");
  annotate(120, std::nullopt, "middle");
  EXPECT_EQ(pieces(), "100-120 120-160:middle 160-200:end 200-240 240-248:other 248-300");
}

TEST_F(Table, TheRestOfACutElementIsExact) {
  add(100, 200);
  annotate(100, std::nullopt, "floats");
  annotate(104, 5, "odd");
  EXPECT_EQ(pieces(), "100-104:floats 104-109:odd 109-112 112-200:floats");
}

TEST_F(Table, BadAnnotationsAreNamed) {
  add(100, 200);
  EXPECT_NE(annotate(200, std::nullopt, "outside").problem, nullptr);
  EXPECT_NE(annotate(180, ~std::uint64_t{0}, "long").problem, nullptr);
  EXPECT_EQ(annotate(100, 0, "empty").id, 0U);
  EXPECT_EQ(pieces(), "100-180 180-200:long");
}

TEST_F(Table, OnlyADifferentRuleForAnAnnotatedPointerCountsAsAChange) {
  add(100, 200);
  for (const char *tag : {"a", "b"}) {
    annotate(100, std::nullopt, tag, 1);
    annotate(120, 8, tag, 2);
  }
  EXPECT_EQ(table.ruleChanges(), 0U);
  annotate(120, 8, "b", 3);
  EXPECT_EQ(table.ruleChanges(), 1U);
}

} // namespace
} // namespace mneme::recorder
