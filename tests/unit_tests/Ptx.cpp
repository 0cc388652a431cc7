// Which PTX a record keeps, of what nvcc makes of traits.cu.
#include "recorder/cuda/code/Ptx.hpp"

#include "AdapterFixture.hpp"

namespace mneme::test {
namespace {

using recorder::cuda::ptxIn;

/// It has machine code for sm_90, and uncompressed PTX for 75, 80 and 120.
const std::string &fatbin() {
  static const std::string bytes(SnapshotInput::open(MNEME_CUBIN_DIRECTORY "/all.fatbin").rest());
  return bytes;
}

TEST(Ptx, EachEntryOfAFatbinBecomesAFatbinOfItsOwn) {
  const recorder::cuda::Ptx found = ptxIn(fatbin());
  ASSERT_EQ(found.forms.size(), 3U);
  for (const unsigned architecture : {75U, 80U, 120U}) {
    const std::string &bytes = found.forms.at({.architecture = architecture}).bytes;
    EXPECT_NE(bytes.find(".target sm_" + std::to_string(architecture)), std::string::npos);
    EXPECT_EQ(bytes.find(".target"), bytes.rfind(".target"));
    EXPECT_EQ(ptxIn(bytes).formFor(architecture)->bytes, bytes);
  }
}

TEST(Ptx, ACutFatbinGivesOnlyWholeEntries) {
  const recorder::cuda::Ptx whole = ptxIn(fatbin());
  for (std::size_t size = 0; size < fatbin().size(); size += 7)
    for (const auto &[target, code] : ptxIn(fatbin().substr(0, size)).forms)
      ASSERT_EQ(code.bytes, whole.forms.at(target).bytes) << size;
}

/// Its PTX is for 80, 86, 90a, 90 and 100f. It has machine code for sm_80 and sm_90a.
TEST(Ptx, TheFormIsThatOfTheCodeThatRuns) {
  const recorder::cuda::Ptx ptx =
      ptxIn(SnapshotInput::open(MNEME_CUBIN_DIRECTORY "/specific.fatbin").rest());
  const std::map<unsigned, std::string> expected{{80, "80"},    {86, "80"},    {90, "90a"},
                                                 {100, "100f"}, {103, "100f"}, {120, "90"}};
  for (const auto &[gpu, target] : expected)
    EXPECT_NE(ptx.formFor(gpu)->bytes.find(".target sm_" + target + "\n"), std::string::npos)
        << gpu;
  EXPECT_EQ(ptx.formFor(75), nullptr);
}

TEST_F(Adapter, KeepsTheNewestPtxThatTheGpuCouldCompile) {
  const struct {
    std::uint32_t magic = 0x466243b1, version = 1;
    const void *data = fatbin().data();
  } wrapper;
  CUlibrary library = module.library();
  cuda.call(DRIVER(cuLibraryLoadData),
            cuLibraryLoadData_params{&library, &wrapper, {}, {}, 0, {}, {}, 0});
  launch(kernel);
  EXPECT_EQ(SnapshotInput::open(file(entries().at(0)["Kernel"]["PTX"])).rest(),
            ptxIn(fatbin()).formFor(80)->bytes);
}

TEST_F(Adapter, KeepsPtxTextThatTheProgramHasSinceOverwritten) {
  std::string text = ".version 9.0";
  auto *handle = reinterpret_cast<CUmodule>(&module);
  kernel.fromLibrary = false;
  cuda.call(DRIVER(cuModuleLoadData), cuModuleLoadData_params{&handle, text.data()},
            [&] { cuda.load(module); });
  text.assign(text.size(), 'x');
  launch(kernel);
  const Json name = entries().at(0)["Kernel"]["PTX"];
  EXPECT_TRUE(name.get<std::string>().ends_with(".ptx"));
  EXPECT_EQ(SnapshotInput::open(file(name)).rest(), ".version 9.0");
}

TEST_F(Adapter, KeepsNoPtxOfAnUnloadedModuleOrOfACubin) {
  auto *handle = reinterpret_cast<CUmodule>(&module);
  cuda.call(DRIVER(cuModuleLoadData), cuModuleLoadData_params{&handle, fatbin().data()});
  cuda.call(DRIVER(cuModuleUnload), cuModuleUnload_params{handle});
  launch(kernel);
  cuda.call(DRIVER(cuModuleLoadData), cuModuleLoadData_params{&handle, module.cubin.data()});
  launch(kernel, 2);
  EXPECT_FALSE(entries().at(0)["Kernel"].contains("PTX"));
}

} // namespace
} // namespace mneme::test
