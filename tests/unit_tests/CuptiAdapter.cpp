// The CUPTI adapter and the real core behind it, against fed callbacks and driver errors.
#include "AdapterFixture.hpp"

#include <set>

#include <thread>

namespace mneme::test {
namespace {

TEST_F(Adapter, TheIrThatClangEmbedsIsNoGlobal) {
  const std::string name = "llvm_$_embedded_$_module";
  cuda.unload(module);
  module.cubin = makeCubin("_Z3addiPi", name);
  module.globals[name] = module.globals.at("calls");
  cuda.load(module);
  launch(kernel);
  EXPECT_TRUE(readSnapshot(file(instances().at(0)["Prologue"])).globals.empty());
}

TEST_F(Adapter, RecordsALaunchWithItsCodeArgumentsGlobalsAndMemory) {
  launch(kernel, 7);
  const Json record = entries().at(0)["Kernel"];
  EXPECT_EQ(record["DemangledName"], "add(int, int*)");
  EXPECT_EQ(SnapshotInput::open(file(record["Modules"][0])).rest(), module.cubin);
  const Json instance = instances().at(0);
  EXPECT_EQ(instance["GridDims"]["x"], 7);
  EXPECT_EQ(instance["BlockDims"]["y"], 2);
  EXPECT_EQ(instance["SharedMem"], 64);
  EXPECT_EQ(instance["Launch"]["Architecture"], "sm_90");
  EXPECT_EQ(
      instance["Launch"]["FunctionAttributes"]["CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"],
      1008);

  const Snapshot before = readSnapshot(file(instance["Prologue"]));
  const Snapshot after = readSnapshot(file(instance["Epilogue"]), &before);
  EXPECT_EQ(before.args, (std::vector{bytesOf(amount), bytesOf(pointer)}));
  EXPECT_EQ(readAll(*before.globals.at(0).contents), bytesOf(3));
  EXPECT_EQ(readAll(*before.blobs.at(0).contents), bytesOf(10));
  EXPECT_EQ(readAll(*after.blobs.at(0).contents), bytesOf(15));
}

TEST_F(Adapter, NamesOrGatesCallsThatAreNewerThanOurHeaders) {
  cuda.adapter().considerNewerCall(2000, "cuLaunchKernel_v2");
  cuda.adapter().considerNewerCall(2001, "cuMemAlloc_v3");
  cuda.call(2000, 0);
  cuda.call(2001, 0);
  core.finish();
  EXPECT_TRUE(reported("which is newer than Mneme\""));
  EXPECT_TRUE(reported("so records lack that memory"));
  const auto copy = recorder::cuda::newerCall(2002, "cuMemcpyWithAttributesAsync");
  EXPECT_TRUE(copy && copy->gated);
}

TEST_F(Adapter, EightThreadsLaunchCopyAndAllocateWhileOthersAreRecorded) {
  std::vector<FakeKernel> kernels(8, kernel);
  launch(kernel);
  std::vector<std::jthread> threads;
  threads.reserve(kernels.size());
  for (FakeKernel &own : kernels)
    threads.emplace_back([&, grid = static_cast<unsigned>(threads.size())] {
      std::array<int, 4> memory{};
      for (int round = 0; round < 200; ++round) {
        CUdeviceptr allocated = address(memory.data());
        cuda.call(DRIVER(cuMemAlloc_v2), cuMemAlloc_v2_params{&allocated, sizeof memory});
        cuda.call(DRIVER(cuMemsetD8_v2), 0, [&] { memory[0] = round; });
        cuda.call(DRIVER(cuLaunchKernel),
                  cuLaunchKernel_params{
                      own.handle(), 2 + grid, 1, 1, 1, 1, 1, 0, {}, arguments.data(), {}},
                  [&] { std::atomic_ref(value) += amount; });
        cuda.call(DRIVER(cuMemFree_v2), cuMemFree_v2_params{allocated});
      }
    });
  threads.clear();
  EXPECT_EQ(liveKinds(), "");
  ASSERT_EQ(instances().size(), 4U);
  for (const Json &instance : instances()) {
    const Snapshot before = readSnapshot(file(instance["Prologue"]));
    const Snapshot after = readSnapshot(file(instance["Epilogue"]), &before);
    std::array<int, 2> values{};
    for (const Snapshot *each : {&before, &after})
      std::ranges::find(each->blobs, addressOf(&value), &Blob::address)
          ->contents->read(0, &values.at(each == &after ? 1 : 0), sizeof value);
    EXPECT_EQ(values[1], values[0] + amount);
  }
}

TEST(DriverCalls, NoneHasTwoRowsOfWhichOnlyOneWouldCount) {
  using namespace recorder::cuda;
  std::set<CUpti_CallbackId> seen;
  for (const auto table : {launchCalls(), moduleCalls(), memoryCalls(), graphCalls()})
    for (const DriverCall &call : table)
      EXPECT_TRUE(seen.insert(call.id).second) << call.id;
}

TEST_F(Adapter, RecordsTheFirstFourConfigurationsAndLeavesOtherLaunchesAlone) {
  for (const unsigned grid : {1, 1, 2, 3, 2, 4, 5, 6})
    launch(kernel, grid);
  EXPECT_EQ(instances().size(), 4U);
  EXPECT_EQ(cuda.synchronisations, 8);
}

TEST_F(Adapter, RecordsTheAttributesOfExAndCooperativeLaunches) {
  std::array<CUlaunchAttribute, 2> attributes{};
  attributes[0].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  attributes[0].value.clusterDim = {4, 1, 1};
  attributes[1].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT;
  const CUlaunchConfig config{8, 1, 1, 1, 1, 1, 0, nullptr, attributes.data(), 2};
  cuda.call(DRIVER(cuLaunchKernelEx_ptsz),
            cuLaunchKernelEx_params{&config, kernel.handle(), arguments.data(), nullptr});
  cuda.call(DRIVER(cuLaunchCooperativeKernel),
            cuLaunchCooperativeKernel_params{kernel.handle(), 2, 1, 1, 1, 1, 1, 0, nullptr,
                                             arguments.data()});

  const Json first = instances().at(0)["Launch"];
  EXPECT_EQ(first["Attributes"].dump(),
            R"({"CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION":"040000000100000001000000"})");
  EXPECT_EQ(first["AttributesLeftOut"].dump(), R"(["CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT"])");
  EXPECT_EQ(instances().at(1)["Launch"]["Attributes"].dump(),
            R"({"CU_LAUNCH_ATTRIBUTE_COOPERATIVE":"01000000"})");
}

TEST_F(Adapter, TakesPackedArgumentsApart) {
  kernel.fromLibrary = false;
  cuda.load(module);
  std::string packed = bytesOf(amount) + "pad!" + bytesOf(pointer);
  std::size_t size = packed.size();
  std::array<void *, 5> extra{CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_BUFFER_POINTER,
                              packed.data(), CU_LAUNCH_PARAM_END};
  cuda.call(DRIVER(cuLaunchKernel),
            cuLaunchKernel_params{kernel.handle(), 1, 1, 1, 1, 1, 1, 0, {}, nullptr, extra.data()});
  EXPECT_EQ(readSnapshot(file(instances().at(0)["Prologue"])).args,
            (std::vector{bytesOf(amount), bytesOf(pointer)}));
}

TEST_F(Adapter, SurvivesMalformedLaunches) {
  cuda.call(DRIVER(cuLaunchKernel), cuLaunchKernel_params{});
  cuda.call(DRIVER(cuLaunchKernelEx), cuLaunchKernelEx_params{});
  cuda.call(DRIVER(cuLaunchKernel),
            cuLaunchKernel_params{kernel.handle(), 1, 1, 1, 1, 1, 1, 0, {}, nullptr, nullptr});
  EXPECT_TRUE(instances().empty());
  EXPECT_TRUE(reported("passes no arguments"));
}

TEST_F(Adapter, TracksEveryKindOfMemoryUntilItIsFreed) {
  std::array<CUdeviceptr, 5> device{0x1000, 0x2000, 0x3000, 0x4000, 0x5000};
  std::array<void *, 3> host{reinterpret_cast<void *>(0x6000), reinterpret_cast<void *>(0x7000),
                             reinterpret_cast<void *>(0x8000)};
  std::size_t pitch = 16;
  const CUmemAccessDesc access{{}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  cuda.call(DRIVER(cuMemAllocPitch_v2), cuMemAllocPitch_v2_params{device.data(), &pitch, 10, 3, 4});
  cuda.call(DRIVER(cuMemAllocManaged), cuMemAllocManaged_params{&device[1], 2, 0});
  cuda.call(DRIVER(cuMemAllocAsync_ptsz), cuMemAllocAsync_params{&device[2], 3, {}});
  cuda.call(DRIVER(cuMemAllocFromPoolAsync), cuMemAllocFromPoolAsync_params{&device[3], 4, {}, {}});
  cuda.call(DRIVER(cuMemSetAccess), cuMemSetAccess_params{device[4], 5, &access, 1});
  cuda.call(DRIVER(cuMemAllocHost_v2), cuMemAllocHost_v2_params{host.data(), 6});
  cuda.call(DRIVER(cuMemHostAlloc), cuMemHostAlloc_params{&host[1], 7, 0});
  cuda.call(DRIVER(cuMemHostRegister_v2), cuMemHostRegister_v2_params{host[2], 8, 0});
  cuda.call(DRIVER(cuMemAlloc_v2), cuMemAlloc_v2_params{nullptr, 9}, {}, CUDA_ERROR_OUT_OF_MEMORY);
  cuda.call(DRIVER(cuMemFree_v2), cuMemFree_v2_params{device[0]}, {}, CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(liveKinds(), "device48 managed2 pool3 pool4 vmm5 pinned6 pinned7 registered8 ");

  cuda.call(DRIVER(cuMemFree_v2), cuMemFree_v2_params{device[0]});
  cuda.call(DRIVER(cuMemFree_v2), cuMemFree_v2_params{0xdead});
  cuda.call(DRIVER(cuMemFreeAsync), cuMemFreeAsync_params{device[2], {}});
  cuda.call(DRIVER(cuMemUnmap), cuMemUnmap_params{device[4], 5});
  cuda.call(DRIVER(cuMemFreeHost), cuMemFreeHost_params{host[0]});
  cuda.call(DRIVER(cuMemHostUnregister), cuMemHostUnregister_params{host[2]});
  EXPECT_EQ(liveKinds(), "managed2 pool4 pinned7 ");
  cuda.destroyContext();
  EXPECT_EQ(liveKinds(), "pool4 ");
}

TEST_F(Adapter, ADriverErrorBeforeTheKernelCostsOneRecordAndNamesTheCall) {
  unsigned grid = 0;
  for (const std::string function : {"cuKernelGetFunction", "cuFuncGetModule", "cuCtxSynchronize",
                                     "cuMemcpyAsync", "cuModuleGetGlobal"}) {
    cuda.failures = {{function, CUDA_ERROR_UNKNOWN}};
    launch(kernel, ++grid);
    EXPECT_TRUE(reported(function + " returned error 999")) << function;
    EXPECT_TRUE(instances().empty());
  }
  cuda.failures.clear();
  launch(kernel, ++grid);
  EXPECT_EQ(instances().size(), 1U);
  EXPECT_EQ(value, 40);
}

TEST_F(Adapter, ThePrologueIsCommittedBeforeAKernelThatFaults) {
  cuda.call(DRIVER(cuLaunchKernel),
            cuLaunchKernel_params{kernel.handle(), 1, 1, 1, 1, 1, 1, 0, {}, arguments.data(), {}},
            [&] {
              EXPECT_EQ(readSnapshot(file(instances().at(0)["Prologue"])).blobs.size(), 1U);
              cuda.failures["cuCtxSynchronize"] = CUDA_ERROR_ILLEGAL_ADDRESS;
            });
  EXPECT_TRUE(instances().at(0)["Epilogue"].is_null());
  EXPECT_EQ(instances().at(0)["Incomplete"],
            "the kernel faulted (cuCtxSynchronize returned CUDA_ERROR_ILLEGAL_ADDRESS)");
  cuda.call(DRIVER(cuCtxSynchronize), 0, {}, CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_TRUE(reported(R"("fault":"")"));
}

TEST_F(Adapter, ARefusedLaunchLeavesNoRecordAndUsesNoSlot) {
  launch(kernel, 1, nullptr, CUDA_ERROR_INVALID_VALUE);
  EXPECT_TRUE(entries().empty());
  EXPECT_TRUE(filesEndingIn({".mneme"}).empty());
  launch(kernel);
  EXPECT_EQ(instances().size(), 1U);
}

TEST_F(Adapter, NeverSynchronisesDuringAStreamCapture) {
  auto *stream = reinterpret_cast<CUstream>(0x50);
  cuda.call(DRIVER(cuStreamBeginCapture_v2), stream, [&] { cuda.capturingStream = stream; });
  CUdeviceptr node = 0x1000;
  cuda.call(DRIVER(cuMemAllocAsync), cuMemAllocAsync_params{&node, 8, stream});
  launch(kernel, 1, stream);
  launch(kernel);
  EXPECT_EQ(cuda.synchronisations, 0);
  EXPECT_EQ(liveKinds(), "");
  EXPECT_TRUE(reported("being captured"));

  cuda.call(
      DRIVER(cuStreamEndCapture), stream, [&] { cuda.capturingStream = nullptr; },
      CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  launch(kernel);
  EXPECT_EQ(instances().at(0)["LaunchNumber"], 1);
}

TEST_F(Adapter, NeverSynchronisesDuringACaptureThatANewerCallBegan) {
  auto *stream = reinterpret_cast<CUstream>(0x50);
  cuda.adapter().considerNewerCall(846, "cuStreamBeginRecaptureToGraph");
  cuda.adapter().considerNewerCall(783, "cuStreamBeginCaptureToCig");
  cuda.adapter().considerNewerCall(815, "cuStreamEndCaptureToCig");
  cuda.call(846, stream, [&] { cuda.capturingStream = stream; });
  launch(kernel);
  cuda.call(DRIVER(cuStreamEndCapture), stream, [&] { cuda.capturingStream = nullptr; });
  cuda.call(783, stream);
  launch(kernel);
  cuda.call(815, stream);
  EXPECT_EQ(cuda.synchronisations, 0);
  launch(kernel);
  EXPECT_EQ(instances().at(0)["LaunchNumber"], 2);
  EXPECT_EQ(value, 25);
}

TEST_F(Adapter, NeverSynchronisesDuringACaptureThatCuptiDoesNotShow) {
  auto *stream = reinterpret_cast<CUstream>(0x50);
  cuda.call(DRIVER(cuStreamCreate), cuStreamCreate_params{&stream, CU_STREAM_NON_BLOCKING});
  cuda.capturingStream = stream;
  launch(kernel);
  EXPECT_EQ(cuda.synchronisations, 0);
  EXPECT_TRUE(reported("being captured"));
  // A stream that is gone is not asked again.
  cuda.call(DRIVER(cuStreamDestroy_v2), stream);
  launch(kernel);
  EXPECT_EQ(instances().size(), 1U);
}

TEST_F(Adapter, KeepsTheAttributesThatMakeALargeClusterOrSharedMemoryLegal) {
  std::array<CUlaunchAttribute, 2> attributes{};
  for (std::size_t at = 0; at < attributes.size(); ++at) {
    attributes.at(at).id = static_cast<CUlaunchAttributeID>(17 + at);
    attributes.at(at).value.pad[0] = 2;
  }
  const CUlaunchConfig config{1, 1, 1, 1, 1, 1, 0, nullptr, attributes.data(), 2};
  cuda.call(DRIVER(cuLaunchKernelEx),
            cuLaunchKernelEx_params{&config, kernel.handle(), arguments.data(), nullptr});
  EXPECT_EQ(instances().at(0)["Launch"]["Attributes"],
            (Json{{"CU_LAUNCH_ATTRIBUTE_PORTABLE_CLUSTER_SIZE_MODE", "02000000"},
                  {"CU_LAUNCH_ATTRIBUTE_SHARED_MEMORY_MODE", "02000000"}}));
}

TEST_F(Adapter, NamesWhatItCannotRecord) {
  cuda.call(DRIVER(cuLaunchGrid), cuLaunchGrid_params{kernel.handle(), 1, 1});
  cuda.streamContext = nullptr;
  launch(kernel);
  EXPECT_TRUE(reported("deprecated driver calls are not supported\":{\"add(int, int*)\":1}"));
  EXPECT_TRUE(reported("does not belong to the current context\":{\"add(int, int*)\":1}"));
  EXPECT_TRUE(instances().empty());
}

TEST_F(Adapter, ADroppedLaunchIsNotRecordedAndAKernelThatKeepsFailingIsGivenUp) {
  cuda.failures["cuMemcpyAsync"] = CUDA_ERROR_UNKNOWN;
  launch(kernel);
  cuda.failures.clear();
  launch(kernel);
  EXPECT_EQ(instances().at(0)["LaunchNumber"], 1);
  cuda.failures["cuMemcpyAsync"] = CUDA_ERROR_UNKNOWN;
  for (int count = 0; count < 10; ++count)
    launch(kernel, 2);
  core.finish();
  EXPECT_TRUE(reported(R"x({"add(int, int*)":4})x"));
  EXPECT_TRUE(reported(R"("repeat":0,"limit":0,"failures":7)"));
  EXPECT_EQ(value, 70);
}

TEST_F(Adapter, ReportsOnlyAFaultThatNoRecordHas) {
  cuda.call(DRIVER(cuEventQuery), 0, {}, CUDA_ERROR_NOT_READY);
  EXPECT_TRUE(reported(R"("fault":"")"));
  cuda.call(DRIVER(cuStreamSynchronize), 0, {}, CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_TRUE(reported(R"("fault":"CUDA_ERROR_ILLEGAL_ADDRESS")"));
}

TEST_F(Adapter, SaysThatItsCuptiDoesNotSupportTheGpu) {
  cuda.createContext();
  EXPECT_FALSE(reported("CUPTI"));
  cuda.major = 7;
  cuda.createContext();
  EXPECT_TRUE(reported("CUPTI 13.0 is too new for a GPU of sm_70"));

  using recorder::cuda::CuptiVersion;
  EXPECT_EQ(CuptiVersion::releaseOf(130501), 13050);
  cuda.major = 12;
  CuptiVersion{CuptiVersion::releaseOf(26), true}.expectSupportFor(FakeCuda::driver());
  try {
    CuptiVersion{CuptiVersion::releaseOf(22), true}.expectSupportFor(FakeCuda::driver());
    ADD_FAILURE();
  } catch (const std::runtime_error &error) {
    EXPECT_TRUE(std::string(error.what())
                    .starts_with("CUPTI 12.4, which the program has loaded, is too old for a GPU"));
  }
}

TEST_F(Adapter, TellsSameNamedKernelsApartOrRefusesThem) {
  std::array<FakeModule, 3> modules{{{2, makeCubin(kernel.name, "", 1)},
                                     {3, makeCubin(kernel.name, "", 2)},
                                     {4, makeCubin(kernel.name, "", 3)}}};
  FakeKernel lazy{kernel.name, modules.data(), {}};
  FakeKernel eager{kernel.name, &modules[1], {}};
  cuda.load(modules[1]);
  cuda.load(modules[2]);
  launch(lazy);
  launch(eager);
  EXPECT_TRUE(reported("CUDA_MODULE_LOADING=LAZY\":{\"add(int, int*)\":1}"));
  const Json only = entries();
  ASSERT_EQ(only.size(), 1U);
  EXPECT_EQ(SnapshotInput::open(file(only[0]["Kernel"]["Modules"][0])).rest(), modules[0].cubin);

  cuda.unload(modules[2]);
  launch(eager);
  EXPECT_EQ(kernelCount(), 2U);
}

TEST_F(Adapter, TellsSameNamedKernelsApartWhoseModulesArriveJustBeforeTheirLaunches) {
  std::array<FakeModule, 2> modules{
      {{2, makeCubin(kernel.name, "", 1)}, {3, makeCubin(kernel.name, "", 2)}}};
  std::array<FakeKernel, 2> kernels{
      {{kernel.name, modules.data(), {}}, {kernel.name, &modules[1], {}}}};
  for (FakeKernel &each : kernels) {
    auto *found = reinterpret_cast<CUkernel>(each.handle());
    cuda.call(DRIVER(cuLibraryGetKernel),
              cuLibraryGetKernel_params{&found, each.module->library(), each.name.c_str()});
    cuda.load(*each.module);
    launch(each);
    EXPECT_EQ(SnapshotInput::open(file(entries().back()["Kernel"]["Modules"][0])).rest(),
              each.module->cubin);
  }
}

TEST_F(Adapter, AHandleMeansAnotherKernelAfterItsModuleIsUnloaded) {
  launch(kernel);
  cuda.unload(module);
  kernel.name = "other";
  module.cubin = makeCubin("other");
  launch(kernel);
  EXPECT_EQ(kernelCount(), 2U);
}

TEST_F(Adapter, AnotherThreadsCopyWaitsForTheCapture) {
  std::jthread copier;
  cuda.call(DRIVER(cuLaunchKernel),
            cuLaunchKernel_params{kernel.handle(), 1, 1, 1, 1, 1, 1, 0, {}, arguments.data(), {}},
            [&] {
              copier = std::jthread(
                  [&] { cuda.call(DRIVER(cuMemcpyHtoDAsync_v2_ptsz), 0, [&] { value = -1; }); });
              std::this_thread::sleep_for(std::chrono::milliseconds(50));
            });
  copier.join();
  const Snapshot before = readSnapshot(file(instances().at(0)["Prologue"]));
  const Snapshot after = readSnapshot(file(instances().at(0)["Epilogue"]), &before);
  EXPECT_EQ(readAll(*after.blobs.at(0).contents), bytesOf(10));
  EXPECT_EQ(value, -1);
}

void scopedKernel(int * /*data*/) {}

TEST(ScopeMatcher, MatchesByAddressAndFallsBackOnTheSymbolWhereOnlyAHandleShows) {
  recorder::cuda::ScopeMatcher matcher;
  const auto *function = reinterpret_cast<const void *>(scopedKernel);
  const runtime::Scope scope{.kernel = function, .resolver = nullptr, .enabled = true};
  const std::string same = "mneme::test::(anonymous namespace)::scopedKernel(int*)";
  const std::string other = "other(int*)";
  const void *handle = &matcher;
  EXPECT_TRUE(matcher.matches(scope, {handle, function, &other}));
  EXPECT_FALSE(matcher.matches(scope, {handle, &scope, &same}));
  EXPECT_TRUE(matcher.matches(scope, {handle, handle, &same}));
  EXPECT_TRUE(matcher.matches(scope, {handle, nullptr, &same}));
  EXPECT_FALSE(matcher.matches(scope, {handle, handle, &other}));
}

TEST(CodeImage, DemanglesAStaticKernelOfSeparateCompilation) {
  EXPECT_EQ(demangle("__nv_static_26__b4148644_4_a_cu_fdf47990__Z4bumpPi"), "bump(int*)");
  EXPECT_EQ(demangle("my__Z4bumpPi"), "my__Z4bumpPi");
}

TEST(CodeImage, ACutFileHasNoSymbols) {
  const std::string cubin = makeCubin("kernel", "variable");
  EXPECT_TRUE(CodeImage(cubin).definesFunction("kernel"));
  EXPECT_FALSE(CodeImage(cubin).definesFunction("variable"));
  for (std::size_t size = 0; size < cubin.size(); ++size)
    EXPECT_TRUE(CodeImage(cubin.substr(0, size)).symbols().empty()) << size;
}

} // namespace
} // namespace mneme::test
