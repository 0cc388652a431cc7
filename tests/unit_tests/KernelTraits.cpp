// What is read from machine code, against what nvcc makes of traits.cu.
#include "recorder/cuda/code/KernelTraits.hpp"

#include "mneme/MnemeSnapshotStream.hpp"

#include <gtest/gtest.h>

namespace mneme::recorder::cuda {
namespace {

std::string describe(const KernelTraits &traits) {
  std::string text;
  for (const auto &[has, word] : {std::pair(traits.usesTextures, "texture "),
                                  {traits.usesSurfaces, "surface "},
                                  {traits.usesHeap, "heap "},
                                  {traits.usesFunctionPointers, "pointer "},
                                  {traits.launchesWork, "launch "}})
    text += has ? word : "";
  return text;
}

TEST(KernelTraits, EachKernelHasItsOwnAndNoOther) {
  for (const std::string build : {"75-false", "90-false", "90-true", "120-false"}) {
    const std::string path = MNEME_CUBIN_DIRECTORY "/" + build + ".cubin";
    const CodeImage cubin{std::string(SnapshotInput::open(path).rest())};
    ASSERT_TRUE(cubin.definesFunction("plain"));
    for (const auto &[kernel, expected] : {std::pair("plain", ""),
                                           {"fetches", "texture "},
                                           {"samples", "texture "},
                                           {"readsSurface", "surface "},
                                           {"writesSurface", "surface "},
                                           {"samplesEither", "texture "},
                                           {"copiesEither", "surface "},
                                           {"allocates", "heap "},
                                           {"callsPointer", "pointer "},
                                           {"launchesGraph", "launch "}})
      EXPECT_EQ(describe(traitsOf(cubin, kernel)), expected) << kernel << " in " << build;
  }
}

} // namespace
} // namespace mneme::recorder::cuda
