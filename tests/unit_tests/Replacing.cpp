// Replacement against fed callbacks, with the failures that a real driver does not produce on
// demand.
#include "AdapterFixture.hpp"
#include "FakeGraphs.hpp"
#include "recorder/cuda/graphs/NodeParameters.hpp"

#include <fstream>
#include <thread>

namespace mneme::test {
namespace {

/// Launches of one block of 32 get 4 blocks of 8, if their first argument is from -5 to 5.
Json otherShape() {
  const std::string name = "_Z3addiPi";
  Json each = Json::parse(R"({
    "recorded_shape": [[1, 1, 1], [32, 1, 1], 0], "shape": [[4, 1, 1], [8, 1, 1], 0],
    "cluster": [0, 0, 0], "cooperative": false, "argument_sizes": [4, 8],
    "varies": [false, false, false, false, false, false, false], "formulas": [], "watched": [],
    "conditions": [{"test": 1, "part": [0, 0, 4], "least": 18446744073709551611, "span": 10,
                    "reason": "out of range"}],
    "free": [[0, 0, 4]], "obstacle": null,
    "file": null, "symbol": [], "invoker": [], "has_state": false,
    "keeps_arguments": true, "variables": [],
    "operands": [[{"source": 0, "part": [0, 0, 4]}], [{"source": 0, "part": [1, 0, 8]}]]})");
  each["recorded_digest"] = CodeImage(makeCubin(name, "calls")).digestOfCode(name);
  return Json::array({{{"kernel", std::vector<unsigned char>(name.begin(), name.end())},
                       {"title", "add"},
                       {"other_code", "other code"},
                       {"other_shape", "other shape"},
                       {"cases", Json::array({each})}}});
}

class Replacing : public Adapter {
protected:
  explicit Replacing(const Json &replacements = otherShape())
      : Adapter(std::chrono::minutes(1), replacements) {}

  /// The grid that the driver gets.
  unsigned gridOfLaunch(CUstream stream = nullptr) {
    cuLaunchKernel_params given{kernel.handle(),  1, 1, 1, 32, 1, 1, 0, stream,
                                arguments.data(), {}};
    cuda.call(DRIVER(cuLaunchKernel), given);
    return given.gridDimX;
  }

  unsigned gridOfNode() {
    graph.add(recorder::cuda::kernelParameters(CUDA_KERNEL_NODE_PARAMS{
                  kernel.handle(), 1, 1, 1, 32, 1, 1, 0, arguments.data(), {}, {}, {}}),
              {});
    CUgraphExec made = graph.executable();
    cuda.call(DRIVER(cuGraphInstantiateWithFlags),
              cuGraphInstantiateWithFlags_params{&made, graph.graph(), 0});
    launchFakeGraph(made, nullptr);
    return graph.nodes.front().parameters.kernel.gridDimX;
  }

  std::string tally() {
    core.finish();
    Json counts = filesEndingIn({".replaced"}).at(0).at(0);
    for (const char *key : {"scalar_sets", "bound_by_launches", "left_midway"})
      counts.erase(key);
    return counts.dump();
  }

  FakeGraph graph;
};

TEST_F(Replacing, OnlyALaunchThatMeetsTheConditionsIsChanged) {
  std::string grids;
  for (const int each : {-6, -5, 0, 5, 6}) {
    amount = each;
    grids += std::to_string(gridOfLaunch());
  }
  EXPECT_EQ(grids, "14441");
  EXPECT_EQ(tally(), R"({"replaced":3,"broken":0,"left_alone":{"out of range":2}})");
  EXPECT_TRUE(instances().empty());
}

class ReplacingCode : public Replacing {
protected:
  ReplacingCode() : Replacing(otherCode()) {
    std::ofstream(std::filesystem::path(directory.path()) / "code")
        << "The fake driver loads this.";
  }

  static Json otherCode() {
    Json replacements = otherShape();
    replacements[0]["cases"][0]["file"] = "code";
    return replacements;
  }
};

TEST_F(ReplacingCode, ItFollowsTheOriginalsCacheConfiguration) {
  FakeKernel replacement = kernel;
  cuda.ownKernel = &replacement;
  for (const CUfunc_cache config : {CU_FUNC_CACHE_PREFER_SHARED, CU_FUNC_CACHE_PREFER_L1}) {
    cuda.call(DRIVER(cuFuncSetCacheConfig), cuFuncSetCacheConfig_params{kernel.handle(), config});
    EXPECT_EQ(gridOfLaunch(), 4);
    EXPECT_EQ(cuda.cacheConfigs, (decltype(cuda.cacheConfigs){{replacement.handle(), config}}));
  }
}

TEST_F(Replacing, ThreadsLaunchAtOnce) {
  gridOfLaunch();
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread &each : threads)
      each = std::jthread([this] {
        for (int launch = 0; launch < 100; ++launch)
          EXPECT_EQ(gridOfLaunch(), 4);
      });
  }
  EXPECT_EQ(tally(), R"({"replaced":401,"broken":0,"left_alone":{}})");
}

TEST_F(Replacing, ADriverThatIgnoresTheCallbackKeepsTheOriginal) {
  cuda.failures["substitution"] = CUDA_ERROR_INVALID_HANDLE;
  EXPECT_EQ(gridOfLaunch(), 1);
  EXPECT_NE(tally().find("does not let Mneme stand in"), std::string::npos);
}

TEST_F(Replacing, ALaunchThatTheDriverWouldRefuseKeepsTheOriginal) {
  cuda.failures["cuOccupancyMaxActiveBlocksPerMultiprocessor"] = CUDA_ERROR_INVALID_VALUE;
  EXPECT_EQ(gridOfLaunch(), 1);
  EXPECT_EQ(tally(),
            R"({"replaced":0,"broken":0,"left_alone":{"the replacement cannot be loaded":1}})");
}

TEST_F(Replacing, AStreamOfAnotherContextKeepsTheOriginal) {
  auto *stream = reinterpret_cast<CUstream>(&value);
  EXPECT_EQ(gridOfLaunch(stream), 4);
  cuda.streamContext = contextOf(1);
  EXPECT_EQ(gridOfLaunch(stream), 1);
}

TEST_F(Replacing, ANodeIsReplacedInTheExecutableGraph) {
  EXPECT_EQ(gridOfNode(), 4);
  EXPECT_EQ(tally(), R"({"replaced":1,"broken":0,"left_alone":{}})");
}

TEST_F(Replacing, ANodeThatTheDriverWillNotChangeCountsAsLeftAlone) {
  cuda.failures["cuGraphExecNodeSetParams"] = CUDA_ERROR_INVALID_VALUE;
  EXPECT_EQ(gridOfNode(), 1);
  EXPECT_NE(
      tally().find(R"("replaced":0,"broken":0,"left_alone":{"its CUDA graph cannot be changed)"),
      std::string::npos);
}

} // namespace
} // namespace mneme::test
