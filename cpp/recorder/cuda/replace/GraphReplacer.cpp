#include "recorder/cuda/replace/GraphReplacer.hpp"

#include "recorder/cuda/graphs/GraphChains.hpp"
#include "recorder/cuda/graphs/NodeParameters.hpp"

#include <algorithm>

namespace mneme::recorder::cuda {
namespace {

bool mayWriteConstants(const GraphNode &node) {
  return node.parameters.type == CU_GRAPH_NODE_TYPE_MEMCPY ||
         node.parameters.type == CU_GRAPH_NODE_TYPE_MEMSET ||
         node.parameters.type == CU_GRAPH_NODE_TYPE_CONDITIONAL ||
         node.parameters.type == CU_GRAPH_NODE_TYPE_WAIT_EVENT;
}

} // namespace

GraphReplacer::GraphReplacer(Process &process, LaunchReplacer &launches, CUgraphExec executable,
                             CUcontext context, GraphShadow &shadow)
    : process_(&process), driver_(&process.driver), launches_(&launches), executable_(executable),
      context_(context), shadow_(&shadow) {}

const char *GraphReplacer::obstacleTo(const CudaLaunch &launch, const Replaced &replaced) const {
  const LaunchCall &call = launch.call();
  cuuint64_t flags = 0;
  MNEME_CUDA_CALL(*driver_, cuGraphExecGetFlags, executable_, &flags);
  CUkernelNodeAttrValue updatable{};
  driver_->cuGraphKernelNodeGetAttribute(
      call.node, CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, &updatable);
  if ((flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0 ||
      updatable.deviceUpdatableKernelNode.deviceUpdatable != 0)
    return "the device can launch or change its CUDA graph";
  if (call.nodeContext != nullptr && call.nodeContext != context_)
    return "it is a graph's node in another context than the graph's own";
  if (overlapsProducer(*driver_, call.node))
    return "it is a graph's node that may overlap its producer, which replay does not check";
  if (replaced.decision.chosen->hasState && !replaced.decision.chosen->isLauncher)
    return "the replacement has globals of its own, so it does not run in a CUDA graph";
  if (!replaced.loaded->constants.empty() &&
      std::ranges::any_of(shadow_->nodes(), mayWriteConstants))
    return "the replacement has __constant__ variables, and they might change while its CUDA graph "
           "runs";
  return nullptr;
}

Replaced GraphReplacer::decide(const CUgraphNodeParams &parameters, CUgraphNode holder,
                               std::optional<Substitution> *into) {
  const LaunchCall call = LaunchCall::ofNode(parameters.kernel, holder, nullptr);
  CUcontext context = process_->device.greenContexts.ownerOf(call.nodeContext);
  const CudaLaunch launch(
      *process_, context_, call,
      process_->kernels.resolve(call.handle, context != nullptr ? context : context_));
  Replaced replaced = launches_->decide(launch);
  if (const char *obstacle = replaced.isReplaced() ? obstacleTo(launch, replaced) : nullptr)
    replaced.decision.leaveAlone(obstacle);
  if (replaced.isReplaced() && !replaced.standsIn() && into != nullptr)
    into->emplace(*replaced.decision.chosen, *replaced.loaded, launch, launch.asOriginal());
  return replaced;
}

void GraphReplacer::settle(std::span<GraphNode> nodes, const std::function<void()> &apply) {
  try {
    bool replacesAny = false;
    for (GraphNode &node : nodes) {
      node.replaced = {};
      if (node.parameters.type == CU_GRAPH_NODE_TYPE_KERNEL)
        node.replaced = decide(node.parameters, node.copy != nullptr ? node.copy : node.source);
      replacesAny |= node.replaced.isReplaced() && !node.replaced.standsIn();
    }
    if (replacesAny)
      apply();
  } catch (const std::exception &error) {
    for (GraphNode &node : nodes)
      node.replaced.decision.leaveAlone(std::string("its CUDA graph cannot be changed: ") +
                                        error.what());
  }
}

void GraphReplacer::replaceIn(CUgraph clone) {
  for (CUgraphNode node : nodesOf(*driver_, clone)) {
    CUgraphNodeType type{};
    MNEME_CUDA_CALL(*driver_, cuGraphNodeGetType, node, &type);
    if (CUgraph child = nullptr; type == CU_GRAPH_NODE_TYPE_GRAPH) {
      MNEME_CUDA_CALL(*driver_, cuGraphChildGraphNodeGetGraph, node, &child);
      replaceIn(child);
    } else if (CUDA_KERNEL_NODE_PARAMS found{}; type == CU_GRAPH_NODE_TYPE_KERNEL) {
      MNEME_CUDA_CALL(*driver_, cuGraphKernelNodeGetParams, node, &found);
      CUgraphNodeParams parameters = kernelParameters(found);
      std::optional<Substitution> substitution;
      decide(parameters, node, &substitution);
      if (substitution) {
        substitution->applyToNode(parameters.kernel);
        MNEME_CUDA_CALL(*driver_, cuGraphNodeSetParams, node, &parameters);
      }
    }
  }
}

std::shared_ptr<CUgraph_st> GraphReplacer::replacedClone(CUgraph graph) {
  std::shared_ptr<CUgraph_st> clone = cloneOf(*driver_, graph);
  if (!clone)
    throw std::runtime_error("the driver cannot clone it, as with memory and conditional nodes");
  replaceIn(clone.get());
  return clone;
}

void GraphReplacer::applyToNode(CUgraphNode name, CUgraphNodeParams parameters) {
  std::optional<Substitution> substitution;
  std::shared_ptr<CUgraph_st> child;
  if (parameters.type == CU_GRAPH_NODE_TYPE_GRAPH) {
    child = replacedClone(parameters.graph.graph);
    parameters = nodeParameters(child.get());
  } else {
    decide(parameters, name, &substitution);
    if (!substitution)
      throw std::runtime_error("its nodes differ from those that it was updated with");
    substitution->applyToNode(parameters.kernel);
  }
  MNEME_CUDA_CALL(*driver_, cuGraphExecNodeSetParams, executable_, name, &parameters);
}

void GraphReplacer::fuse() {
  shadow_->unfuse();
  if (!process_->recorder->replacements().chains().empty())
    fuseChains(*process_, *launches_, *shadow_, context_,
               std::bind_front(&GraphReplacer::obstacleTo, this));
}

void GraphReplacer::instantiated() {
  for (std::span<GraphNode> rest = shadow_->nodes(); !rest.empty();) {
    const GraphNode &node = rest.front();
    settle(rest.first(1 + node.followers), [&] { applyToNode(node.name, node.parameters); });
    rest = rest.subspan(1 + node.followers);
  }
}

void GraphReplacer::changed(CUgraphNode name, const CUgraphNodeParams &parameters) {
  const std::span<GraphNode> nodes = shadow_->nodes();
  if (const auto node = std::ranges::find(nodes, name, &GraphNode::name); node != nodes.end())
    settle({node, 1 + node->followers}, [&] { applyToNode(name, parameters); });
}

// The nodes by which the driver knows the executable graph may be gone, so all are set at once.
void GraphReplacer::updated(CUgraph graph) {
  settle(shadow_->nodes(), [&] {
    CUgraphExecUpdateResultInfo outcome{};
    MNEME_CUDA_CALL(*driver_, cuGraphExecUpdate, executable_, replacedClone(graph).get(), &outcome);
  });
}

} // namespace mneme::recorder::cuda
