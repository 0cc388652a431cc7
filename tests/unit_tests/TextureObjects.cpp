// Graphics interop hands the program an array that no call of its own has made.
#include "recorder/cuda/textures/TextureObjects.hpp"

#include <gtest/gtest.h>

namespace mneme::recorder::cuda {
namespace {

TEST(TextureObjects, OnlyAnArrayThatTheProgramHasMadeCanBeRecorded) {
  Driver driver;
  driver.cuArray3DGetDescriptor = [](CUDA_ARRAY3D_DESCRIPTOR *descriptor, CUarray) {
    *descriptor = {16, 16, 0, CU_AD_FORMAT_FLOAT, 1, 0};
    return CUDA_SUCCESS;
  };
  Arrays arrays(driver);
  TextureObjects objects(arrays);
  char own = 0;
  char foreign = 0;
  arrays.created(nullptr, reinterpret_cast<CUarray>(&own));
  for (const auto &[handle, array] : {std::pair(1U, &own), {2U, &foreign}}) {
    const CUDA_RESOURCE_DESC resource{
        CU_RESOURCE_TYPE_ARRAY, {.array = {reinterpret_cast<CUarray>(array)}}, 0};
    objects.created(nullptr, handle, resource, nullptr, nullptr);
  }

  const std::vector<TextureObject> found = objects.allIn(nullptr);
  ASSERT_EQ(found.size(), 2U);
  EXPECT_STREQ(found[0].obstacle, nullptr);
  EXPECT_EQ(found[0].memory.size(), 1024U);
  EXPECT_STREQ(found[1].obstacle, "an array from graphics interop or external memory");
}

} // namespace
} // namespace mneme::recorder::cuda
