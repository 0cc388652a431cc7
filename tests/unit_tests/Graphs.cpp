// Graphs against fed callbacks, with the failures that a real driver does not produce on demand.
#include "AdapterFixture.hpp"
#include "FakeGraphs.hpp"
#include "recorder/cuda/graphs/NodeParameters.hpp"

namespace mneme::test {
namespace {

using recorder::cuda::nodeParameters;

class Graphs : public Adapter {
protected:
  Graphs() {
    value = 0;
    first = graph.add(appending(1), {});
    graph.add(appending(3), {graph.add(appending(2), {first})});
  }

  /// Each digit has a grid of its own, and so gets a record.
  CUgraphNodeParams appending(int digit, CUcontext context = nullptr) {
    amount = digit;
    return recorder::cuda::kernelParameters(CUDA_KERNEL_NODE_PARAMS{
        kernel.handle(), unsigned(digit), 1, 1, 1, 1, 1, 0, arguments.data(), {}, {}, context});
  }

  void instantiate() {
    CUgraphExec made = graph.executable();
    cuda.call(DRIVER(cuGraphInstantiateWithFlags),
              cuGraphInstantiateWithFlags_params{&made, graph.graph(), 0});
  }

  CUresult launchGraph() { return launchFakeGraph(graph.executable(), nullptr); }

  /// The number before and after each recorded node.
  [[nodiscard]] std::string recorded() const {
    std::string text;
    for (const Json &instance : instances()) {
      const Snapshot before = readSnapshot(file(instance["Prologue"]));
      for (const Snapshot &each : {before, readSnapshot(file(instance["Epilogue"]), &before)}) {
        int number = 0;
        each.blobs.at(0).contents->read(0, &number, sizeof number);
        text += std::to_string(number) + " ";
      }
    }
    return text;
  }

  void expectRefusal(const std::string &why) {
    EXPECT_EQ(launchGraph(), CUDA_SUCCESS);
    EXPECT_EQ(value, 123);
    EXPECT_EQ(recorded(), "");
    EXPECT_TRUE(reported(why));
  }

  void expectRefusalOfNode(CUgraphNodeType type, const std::string &why) {
    graph.add(nodeParameters(type), {});
    instantiate();
    expectRefusal(why);
  }

  FakeGraph graph;
  CUgraphNode first;
};

TEST_F(Graphs, EachNodeRunsOnceAndIsRecordedWithItsOwnInputs) {
  FakeGraph child;
  child.add(appending(4), {});
  graph.add(nodeParameters(child.graph()), {first});
  instantiate();
  launchGraph();
  EXPECT_EQ(recorded(), "0 1 1 12 12 123 123 1234 ");
  EXPECT_EQ(FakeCuda::captureMode, CU_STREAM_CAPTURE_MODE_GLOBAL);

  cuda.synchronisations = 0;
  launchGraph();
  EXPECT_EQ(value, 12341234);
  EXPECT_EQ(cuda.synchronisations, 0);
}

TEST_F(Graphs, UpdatesNameTheInstantiatedNodesAndLeaveThemDisabled) {
  instantiate();
  cuda.call(DRIVER(cuGraphNodeSetEnabled),
            cuGraphNodeSetEnabled_params{graph.executable(), first, 0});
  FakeGraph newer;
  newer.add(appending(6), {newer.add(appending(5), {newer.add(appending(4), {})})});
  cuda.call(DRIVER(cuGraphExecUpdate_v2),
            cuGraphExecUpdate_v2_params{graph.executable(), newer.graph(), nullptr});
  CUgraphNodeParams changed = appending(7);
  auto *last = reinterpret_cast<CUgraphNode>(&graph.nodes.back());
  cuda.call(DRIVER(cuGraphExecNodeSetParams),
            cuGraphExecNodeSetParams_params{graph.executable(), last, &changed});
  amount = 9;
  launchGraph();
  EXPECT_EQ(recorded(), "0 5 5 57 ");
}

TEST_F(Graphs, RefusedIfTheDriverWouldRunItAgain) {
  instantiate();
  cuda.failures["substitution"] = CUDA_ERROR_UNKNOWN;
  expectRefusal("does not let Mneme stand in");
}

TEST_F(Graphs, RefusedIfAStageCannotBePreparedAndItsSlotsStayFree) {
  instantiate();
  cuda.failures["cuGraphUpload"] = CUDA_ERROR_OUT_OF_MEMORY;
  expectRefusal("cuGraphUpload returned");
  launch(kernel);
  launch(kernel, 2);
  EXPECT_EQ(instances().size(), 2U);
}

TEST_F(Graphs, RefusedWithAKernelOnAnotherGpu) {
  cuda.device = 1;
  cuda.load(module);
  cuda.device = 0;
  module.loaded = false;
  graph.nodes.back().set(appending(3, contextOf(1)));
  instantiate();
  expectRefusal("a kernel of another context or GPU");
}

TEST_F(Graphs, RefusedWithASemaphoreSignal) {
  expectRefusalOfNode(CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL, "an external semaphore node");
}

TEST_F(Graphs, RefusedWithASemaphoreWait) {
  expectRefusalOfNode(CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT, "an external semaphore node");
}

TEST_F(Graphs, RefusedWithAStreamMemoryOperation) {
  expectRefusalOfNode(CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, "a stream memory operation node");
}

TEST_F(Graphs, RefusedWithANodeOfAnUnknownKind) {
  expectRefusalOfNode(CUgraphNodeType(CU_GRAPH_NODE_TYPE_CONDITIONAL + 1),
                      "a kind of node that Mneme does not know");
}

TEST_F(Graphs, RefusedAfterAnUpdateThatCannotBeFollowed) {
  instantiate();
  cuda.call(DRIVER(cuGraphNodeSetEnabled), cuGraphNodeSetEnabled_params{graph.executable(), {}, 1});
  expectRefusal("cannot tell which");
}

TEST_F(Graphs, RefusedAfterACallThatIsNewerThanOurHeaders) {
  cuda.adapter().considerNewerCall(2000, "cuGraphExecGetId");
  cuda.adapter().considerNewerCall(2001, "cuGraphExecUpdate_v3");
  EXPECT_EQ(std::ranges::count(cuda.adapter().callbacks(), 2000U,
                               &recorder::cuda::CuptiAdapter::CallbackId::id),
            0);
  instantiate();
  cuda.call(2001, 0);
  expectRefusal("which is newer than Mneme");
}

TEST_F(Graphs, RefusedOnceDestroyedOrIfItWasNeverSeen) {
  instantiate();
  cuda.call(DRIVER(cuGraphExecDestroy), cuGraphExecDestroy_params{graph.executable()});
  expectRefusal("was not seen");
}

TEST_F(Graphs, ACaptureThatFailsLeavesTheResultUnchanged) {
  instantiate();
  cuda.failures["cuMemcpyAsync"] = CUDA_ERROR_UNKNOWN;
  expectRefusal("cuMemcpyAsync returned");
}

TEST_F(Graphs, TheRestRunsWhenAWaitFailsHalfway) {
  instantiate();
  cuda.synchronize = [&](CUcontext) { return value == 12 ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS; };
  EXPECT_EQ(launchGraph(), CUDA_SUCCESS);
  EXPECT_EQ(value, 123);
}

TEST_F(Graphs, TheApplicationsLaunchFailsIfTheRestCannotRun) {
  instantiate();
  cuda.synchronize = [&](CUcontext) {
    if (value == 1)
      cuda.failures["cuGraphLaunch"] = CUDA_ERROR_OUT_OF_MEMORY;
    return CUDA_SUCCESS;
  };
  EXPECT_NE(launchGraph(), CUDA_SUCCESS);
  EXPECT_EQ(value, 1);
  EXPECT_EQ(recorded(), "0 1 ");
  EXPECT_TRUE(reported("ran only in part"));
}

} // namespace
} // namespace mneme::test
