#include "recorder/cuda/graphs/GraphStages.hpp"

#include "recorder/cuda/graphs/NodeParameters.hpp"

#include <set>

namespace mneme::recorder::cuda {
namespace {

class GraphBuilder {
public:
  explicit GraphBuilder(const Driver &driver) : driver_(&driver) {
    CUgraph graph = nullptr;
    MNEME_CUDA_CALL(driver, cuGraphCreate, &graph, 0);
    graph_.reset(graph, driver.cuGraphDestroy);
  }

  CUgraphNode add(CUgraphNodeParams parameters, std::span<const CUgraphNode> dependencies) {
    CUgraphNode node = nullptr;
    CUcontext current = nullptr;
    MNEME_CUDA_CALL(*driver_, cuCtxGetCurrent, &current);
    // A node that has a CUfunction gets the current context, whichever green one it names.
    const bool isElsewhere = parameters.type == CU_GRAPH_NODE_TYPE_KERNEL &&
                             parameters.kernel.ctx != nullptr && parameters.kernel.ctx != current;
    if (isElsewhere)
      MNEME_CUDA_CALL(*driver_, cuCtxSetCurrent, parameters.kernel.ctx);
    const CUresult result = driver_->cuGraphAddNode(&node, graph_.get(), dependencies.data(),
                                                    nullptr, dependencies.size(), &parameters);
    if (isElsewhere)
      MNEME_CUDA_CALL(*driver_, cuCtxSetCurrent, current);
    driver_->check(result, "cuGraphAddNode");
    return node;
  }

  [[nodiscard]] OwnedExecutable instantiate() const {
    CUgraphExec executable = nullptr;
    MNEME_CUDA_CALL(*driver_, cuGraphInstantiateWithFlags, &executable, graph_.get(), 0);
    return {executable, driver_->cuGraphExecDestroy};
  }

private:
  const Driver *driver_;
  std::shared_ptr<CUgraph_st> graph_;
};

CUgraphNodeParams workOf(const GraphNode &node, CUcontext context) {
  CUgraphNodeParams work = node.parameters;
  if (!node.enabled || work.type == CU_GRAPH_NODE_TYPE_GRAPH)
    return nodeParameters(CU_GRAPH_NODE_TYPE_EMPTY);
  if (work.type == CU_GRAPH_NODE_TYPE_MEMCPY && work.memcpy.copyCtx == nullptr)
    work.memcpy.copyCtx = context;
  if (work.type == CU_GRAPH_NODE_TYPE_MEMSET && work.memset.ctx == nullptr)
    work.memset.ctx = context;
  return work;
}

} // namespace

OwnedExecutable instantiateNothing(const Driver &driver) {
  return GraphBuilder(driver).instantiate();
}

GraphStages::GraphStages(const Driver &driver, CUcontext context, CUstream stream,
                         std::span<const GraphNode> nodes, std::span<const std::size_t> alone,
                         bool staysInOrder)
    : driver_(&driver), context_(context), stream_(stream) {
  std::set<std::size_t> cuts{0, nodes.size()};
  for (const std::size_t place : alone)
    cuts.insert({place, place + (nodes[place].replaced.standsIn() ? nodes[place].length : 1)});
  for (std::size_t place = 0; !staysInOrder && place < nodes.size(); ++place)
    for (const std::size_t distance : nodes[place].dependencies)
      if (*cuts.upper_bound(place - distance) <= place && !ended_.contains(place - distance))
        ended_[place - distance] = makeEvent();
  for (auto first = cuts.begin(), end = std::next(first); end != cuts.end(); first = end++)
    stages_.push_back(build(nodes, *first, *end));
}

CUevent GraphStages::makeEvent() {
  CUevent event = nullptr;
  MNEME_CUDA_CALL(*driver_, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  return events_.emplace_back(event, driver_->cuEventDestroy).get();
}

GraphStages::Stage GraphStages::build(std::span<const GraphNode> nodes, std::size_t first,
                                      std::size_t end) {
  GraphBuilder graph(*driver_);
  // Indexed by a node's place. A node of an earlier stage is represented by a node that waits for
  // it.
  std::map<std::size_t, CUgraphNode> added;
  for (std::size_t place = first; place < end; ++place) {
    const GraphNode &node = nodes[place];
    std::set<CUgraphNode> dependencies;
    for (const std::size_t distance : node.dependencies) {
      if (place - distance < first && !ended_.contains(place - distance))
        continue;
      CUgraphNode &dependency = added[place - distance];
      if (dependency == nullptr)
        dependency = graph.add(
            nodeParameters(CU_GRAPH_NODE_TYPE_WAIT_EVENT, ended_.at(place - distance)), {});
      dependencies.insert(dependency);
    }
    CUgraphNode &own = added[place];
    if (!node.enabled && dependencies.size() == 1)
      own = *dependencies.begin();
    else
      own =
          graph.add(workOf(node, context_), std::vector(dependencies.begin(), dependencies.end()));
    if (node.enabled && node.copy != nullptr)
      MNEME_CUDA_CALL(*driver_, cuGraphKernelNodeCopyAttributes, own, node.copy);
    if (const auto event = ended_.find(place); event != ended_.end())
      graph.add(nodeParameters(CU_GRAPH_NODE_TYPE_EVENT_RECORD, event->second), {&own, 1});
  }
  Stage stage{.first = first, .executable = graph.instantiate()};
  MNEME_CUDA_CALL(*driver_, cuGraphUpload, stage.executable.get(), stream_);
  return stage;
}

void GraphStages::launchNext() {
  MNEME_CUDA_CALL(*driver_, cuGraphLaunch, stages_.at(launched_).executable.get(), stream_);
  ++launched_;
}

void GraphStages::launchTheRest() {
  std::vector<CUevent> joins;
  for (; !hasEnded(); ++launched_) {
    CUstream stream = nullptr;
    MNEME_CUDA_CALL(*driver_, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    // The driver keeps a destroyed stream until its work has ended.
    const std::shared_ptr<CUstream_st> owner(stream, driver_->cuStreamDestroy);
    MNEME_CUDA_CALL(*driver_, cuGraphLaunch, stages_[launched_].executable.get(), stream);
    MNEME_CUDA_CALL(*driver_, cuEventRecord, joins.emplace_back(makeEvent()), stream);
  }
  // The waits come last, since one may hold up a hardware queue that the other streams share.
  for (CUevent join : joins)
    MNEME_CUDA_CALL(*driver_, cuStreamWaitEvent, stream_, join, 0);
}

} // namespace mneme::recorder::cuda
