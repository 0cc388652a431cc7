#include "recorder/memory/Reachability.hpp"

#include "Support.hpp"

#include <gtest/gtest.h>

namespace mneme::recorder {
namespace {

using test::bytesOf;

constexpr std::uint64_t MiB = 1 << 20;
constexpr std::uint64_t Base = 0x7f1200000000;

/// Offsets and extents count from Base.
class Reach : public testing::Test, public Device {
public:
  void synchronize() override {}
  void startGather(std::span<const Extent> pieces, char *destination) override {
    for (const Extent piece : pieces)
      destination += bytes.copy(destination, piece.size(), toInteger(piece.begin) - Base);
  }

protected:
  using Extents = std::vector<std::pair<std::uint64_t, std::uint64_t>>;

  void allocate(const Extents &extents) {
    for (const auto &[begin, end] : extents)
      memory.allocations.push_back(
          {.extent = {.begin = DeviceAddress{Base + begin}, .end = DeviceAddress{Base + end}},
           .kind = MemoryKind::Device});
  }
  void storePointer(std::uint64_t at, std::uint64_t to) { bytes.replace(at, 8, pointer(to)); }
  static std::string pointer(std::uint64_t to) { return bytesOf(Base + to); }

  Extents reached(const std::string &argument, const std::vector<GlobalVariable> &globals = {}) {
    Extents extents;
    Scanner scanner(*this);
    TextureSearch search(textures);
    for (const Reached &each : findReachable(memory, {argument}, globals, search, scanner))
      for (const Extent part : each.parts)
        extents.emplace_back(toInteger(part.begin) - Base, toInteger(part.end) - Base);
    return extents;
  }

  MemoryView memory;
  UsableTextures textures;
  std::string bytes = std::string(16 * MiB, '\0');
};

TEST_F(Reach, FollowsPointersTransitivelyAndThroughCycles) {
  allocate({{0, 64}, {MiB, 7 * MiB}, {8 * MiB, 9 * MiB}, {10 * MiB, 11 * MiB}});
  storePointer(8, 2 * MiB);
  storePointer((7 * MiB) - 8, 10 * MiB);
  storePointer(10 * MiB, 0);
  EXPECT_EQ(reached(pointer(32)), (Extents{{0, 64}, {MiB, 7 * MiB}, {10 * MiB, 11 * MiB}}));
  EXPECT_EQ(reached(bytesOf(12345.0)), Extents{});
}

TEST_F(Reach, TakesMemoryThatIsMappedTwiceAtItsLowestAddressOnly) {
  const auto mapping = [](std::uint64_t begin, std::uint64_t end, std::uint64_t block) {
    return Mapping{
        {DeviceAddress{Base + (begin * MiB)}, DeviceAddress{Base + (end * MiB)}}, block, 0};
  };
  allocate({{0, MiB}, {2 * MiB, 7 * MiB}, {8 * MiB, 9 * MiB}});
  // The second mapping of block 1 shows more of it than the first.
  memory.aliases = aliasesAmong(std::array{mapping(0, 1, 1), mapping(2, 4, 1), mapping(4, 5, 2),
                                           mapping(5, 7, 1), mapping(8, 9, 3)});
  Extents originals;
  for (const auto &[extent, original] : memory.aliases)
    originals.emplace_back(toInteger(extent.begin) - Base, toInteger(original) - Base);
  EXPECT_EQ(originals, (Extents{{2 * MiB, 0}, {5 * MiB, 0}, {6 * MiB, 3 * MiB}}));
  EXPECT_EQ(reached(pointer(6 * MiB)), (Extents{{0, MiB}, {3 * MiB, 5 * MiB}}));
  EXPECT_EQ(reached(pointer(64)), (Extents{{0, MiB}}));
}

TEST_F(Reach, FindsUnalignedPointersInArgumentsAndGlobals) {
  allocate({{0, 64}, {MiB, 2 * MiB}});
  EXPECT_EQ(reached("x" + pointer(0)), (Extents{{0, 64}}));
  storePointer((12 * MiB) - 3, MiB); // Across two of the search's blocks.
  EXPECT_EQ(reached("", {{"table", DeviceAddress{Base + (8 * MiB)}, 5 * MiB}}),
            (Extents{{MiB, 2 * MiB}}));
}

TEST_F(Reach, FindsAlignedPointersInAnAllocationThatIsNotAligned) {
  allocate({{3, MiB}, {2 * MiB, 3 * MiB}});
  storePointer(ChunkSize, 2 * MiB); // Across its first two chunks.
  EXPECT_EQ(reached(pointer(3)), (Extents{{3, MiB}, {2 * MiB, 3 * MiB}}));
}

TEST_F(Reach, AWordInNoAllocationTakesANearOneWhole) {
  allocate({{MiB, 4 * MiB}});
  for (const std::uint64_t near : {MiB - NearDistance, 4 * MiB, (4 * MiB) + NearDistance})
    EXPECT_EQ(reached(pointer(near)), (Extents{{MiB, 4 * MiB}})) << near;
  for (const std::uint64_t far : {MiB - NearDistance - 1, (4 * MiB) + NearDistance + 1})
    EXPECT_EQ(reached(pointer(far)), Extents{}) << far;
}

TEST_F(Reach, AWordInsideAnAllocationTakesTheNearEndOfItsNeighbours) {
  allocate({{0, 3 * MiB}, {3 * MiB, (3 * MiB) + 512}, {(3 * MiB) + 512, 8 * MiB}});
  EXPECT_EQ(reached(pointer(3 * MiB)), (Extents{{2 * MiB, 3 * MiB},
                                                {3 * MiB, (3 * MiB) + 512},
                                                {(3 * MiB) + 512, (4 * MiB) + 512}}));
}

TEST_F(Reach, FollowsTheHandlesOfTextures) {
  allocate({{0, 64}, {MiB, 2 * MiB}, {3 * MiB, 4 * MiB}, {5 * MiB, 6 * MiB}});
  for (const std::uint64_t number : {1, 3, 5}) {
    TextureObject &object = textures.objects.emplace_back();
    object.handle = number;
    object.isSurface = number == 5;
    object.memory = {.begin = DeviceAddress{Base + (number * MiB) + 512},
                     .end = DeviceAddress{Base + (number * MiB) + 1024}};
  }
  EXPECT_EQ(reached(bytesOf(std::uint64_t{2})), Extents{});
  EXPECT_EQ(reached(bytesOf(std::uint64_t{3})), (Extents{{3 * MiB, 4 * MiB}}));
  bytes.replace(8, 8, bytesOf(std::uint64_t{1}));
  bytes.replace(MiB + 512, 8, bytesOf(std::uint64_t{5}));
  EXPECT_EQ(reached(pointer(0)), (Extents{{0, 64}, {MiB, 2 * MiB}, {5 * MiB, 6 * MiB}}));
  textures.areNeeded = true; // No word is the handle of a surface, so all surfaces are taken.
  EXPECT_EQ(reached(bytesOf(std::uint64_t{3})), (Extents{{3 * MiB, 4 * MiB}, {5 * MiB, 6 * MiB}}));
}

TEST_F(Reach, StartsFromAnnotatedAllocationsToo) {
  allocate({{0, 64}, {MiB, 2 * MiB}, {3 * MiB, 4 * MiB}});
  memory.annotations.add({.begin = DeviceAddress{Base + 8}, .end = DeviceAddress{Base + 16}}, {});
  storePointer(56, 3 * MiB);
  EXPECT_EQ(reached(""), (Extents{{0, 64}, {3 * MiB, 4 * MiB}}));
}

} // namespace
} // namespace mneme::recorder
