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
  ASSERT_EQ(found.size(), 3U);
  for (const unsigned architecture : {75U, 80U, 120U}) {
    const std::string &bytes = found.at(architecture).bytes;
    EXPECT_NE(bytes.find(".target sm_" + std::to_string(architecture)), std::string::npos);
    EXPECT_EQ(bytes.find(".target"), bytes.rfind(".target"));
    EXPECT_EQ(ptxIn(bytes).at(architecture).bytes, bytes);
  }
}

TEST(Ptx, ACutFatbinGivesOnlyWholeEntries) {
  const recorder::cuda::Ptx whole = ptxIn(fatbin());
  for (std::size_t size = 0; size < fatbin().size(); size += 7)
    for (const auto &[architecture, code] : ptxIn(fatbin().substr(0, size)))
      ASSERT_EQ(code.bytes, whole.at(architecture).bytes) << size;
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
            ptxIn(fatbin()).at(80).bytes);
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
