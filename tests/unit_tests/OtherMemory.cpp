// Memory that the application did not allocate: other processes', and modules' globals.
#include "AdapterFixture.hpp"

namespace mneme::test {
namespace {

class OtherMemory : public Adapter {
protected:
  OtherMemory() {
    cuda.ranges[other] = sizeof(int);
    pointer = &storage[storage.size() / 2];
  }

  /// Of a launch that is given the other memory.
  Json record() {
    launch(kernel, static_cast<unsigned>(instances().size()) + 1);
    return instances().back();
  }

  std::vector<int> storage = std::vector<int>(1 << 16);
  CUdeviceptr other = address(&storage[storage.size() / 2]);
};

TEST_F(OtherMemory, IsNamedIfOnlyTheDriverKnowsIt) {
  EXPECT_TRUE(record()["Hazards"].value("untracked", "").starts_with("argument 1 points to"));
  cuda.ranges.clear();
  EXPECT_TRUE(record()["Hazards"].empty());
}

TEST_F(OtherMemory, IsNamedIfItIsPageableAndTheGpuCanReachThat) {
  cuda.ranges.clear();
  cuda.reachesPageable = true;
  EXPECT_TRUE(record()["Hazards"].value("pageable", "").starts_with("argument 1 points to"));
  pointer = &value;
  EXPECT_TRUE(record()["Hazards"].empty());
  pointer = nullptr;
  EXPECT_TRUE(record()["Hazards"].empty());
}

TEST_F(Adapter, NotesTheCacheConfigurationAndTheStreamsL2Window) {
  launch(kernel);
  EXPECT_FALSE(instances().back()["Launch"].contains("CacheConfig"));
  EXPECT_TRUE(instances().back()["Launch"]["AttributesLeftOut"].empty());
  cuda.call(DRIVER(cuFuncSetCacheConfig),
            cuFuncSetCacheConfig_params{kernel.handle(), CU_FUNC_CACHE_PREFER_SHARED});
  cuda.l2Window = 4096;
  launch(kernel, 2);
  EXPECT_EQ(instances().back()["Launch"]["CacheConfig"], 1);
  EXPECT_EQ(instances().back()["Launch"]["AttributesLeftOut"][0],
            "the stream's L2 access policy window");
}

TEST_F(Adapter, NotesWhatChangesInLaunchesThatAreNotRecorded) {
  launch(kernel);
  amount = 6;
  launch(kernel);
  amount = 5;
  launch(kernel);
  core.finish();
  const Json record = filesEndingIn({".counts"}).at(0);
  EXPECT_EQ(instances().size(), 1U);
  EXPECT_EQ(record["ChangedArguments"], Json::array({0}));
  EXPECT_EQ(record["ChangedShape"], false);
}

TEST_F(OtherMemory, IsRecordedAndMarkedWhileItsIpcHandleIsOpen) {
  cuda.call(DRIVER(cuIpcOpenMemHandle_v2), cuIpcOpenMemHandle_v2_params{&other, {}, 0});
  const Json instance = record();
  EXPECT_EQ(instance["CapturedBytes"], sizeof(int));
  EXPECT_TRUE(instance["Hazards"].contains("ipc"));
  cuda.call(DRIVER(cuIpcCloseMemHandle), cuIpcCloseMemHandle_params{other});
  EXPECT_EQ(liveKinds(), "");
}

TEST_F(OtherMemory, IsNeverReadIfItIsAMulticastMapping) {
  CUmemGenericAllocationHandle handle = 5;
  const CUmemAccessDesc access{{}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  const auto map = [&] {
    cuda.call(DRIVER(cuMemMap), cuMemMap_params{other, 4, 0, handle, 0});
    cuda.call(DRIVER(cuMemSetAccess), cuMemSetAccess_params{other, 4, &access, 1});
  };
  cuda.call(DRIVER(cuMulticastCreate), cuMulticastCreate_params{&handle, nullptr});
  map();
  const Json instance = record();
  EXPECT_EQ(instance["CapturedBytes"], 0);
  EXPECT_TRUE(instance["Hazards"].contains("imported"));

  cuda.call(DRIVER(cuMemUnmap), cuMemUnmap_params{other, 4});
  cuda.call(DRIVER(cuMemRelease), cuMemRelease_params{handle});
  map(); // The handle now stands for ordinary memory.
  EXPECT_EQ(record()["CapturedBytes"], 4);
}

TEST_F(OtherMemory, IsRecordedWhileItIsAGlobalOfALoadedModule) {
  cuda.call(DRIVER(cuModuleGetGlobal_v2), cuModuleGetGlobal_v2_params{&other, nullptr, {}, "g"});
  cuda.call(DRIVER(cuModuleUnload), cuModuleUnload_params{});
  EXPECT_EQ(record()["CapturedBytes"], sizeof(int));
  EXPECT_NE(allocations.annotate(DeviceAddress{other}, {}, {}).problem, nullptr);
  cuda.ranges.clear();
  cuda.call(DRIVER(cuModuleUnload), cuModuleUnload_params{});
  EXPECT_EQ(liveKinds(), "");
}

TEST_F(OtherMemory, AKernelsOwnGlobalIsNotStoredTwice) {
  module.globals["calls"] = std::as_writable_bytes(std::span(pointer, 1));
  cuda.call(DRIVER(cuModuleGetGlobal_v2),
            cuModuleGetGlobal_v2_params{&other, nullptr, {}, "calls"});
  const Snapshot prologue = readSnapshot(file(record()["Prologue"]));
  EXPECT_EQ(prologue.globals.size(), 1U);
  EXPECT_TRUE(prologue.blobs.empty());
}

} // namespace
} // namespace mneme::test
