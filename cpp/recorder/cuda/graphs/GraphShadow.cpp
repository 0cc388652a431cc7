#include "recorder/cuda/graphs/GraphShadow.hpp"

#include "recorder/cuda/graphs/NodeParameters.hpp"

#include <algorithm>
#include <set>

namespace mneme::recorder::cuda {
namespace {

/// Why a graph with such a node is refused, or null.
const char *objectionTo(CUgraphNodeType type) {
  switch (type) {
  case CU_GRAPH_NODE_TYPE_KERNEL:
  case CU_GRAPH_NODE_TYPE_MEMCPY:
  case CU_GRAPH_NODE_TYPE_MEMSET:
  case CU_GRAPH_NODE_TYPE_HOST:
  case CU_GRAPH_NODE_TYPE_GRAPH:
  case CU_GRAPH_NODE_TYPE_EMPTY:
  case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
  case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
    return nullptr;
  case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
  case CU_GRAPH_NODE_TYPE_MEM_FREE:
    return "it has a memory allocation or free node";
  case CU_GRAPH_NODE_TYPE_CONDITIONAL:
    return "it has a conditional node";
  case CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL:
  case CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT:
    return "it has an external semaphore node";
  case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
    return "it has a stream memory operation node";
  default:
    return "it has a kind of node that Mneme does not know";
  }
}

struct Vertex {
  CUgraphNode node;
  std::size_t rank;
  std::vector<CUgraphNode> dependencies;
};

/// Orders the nodes so that each comes after its dependencies, and otherwise as the application
/// added them.
std::vector<Vertex> inRunningOrder(const Driver &driver, CUgraph graph) {
  std::vector<Vertex> vertices;
  std::multimap<CUgraphNode, std::size_t> dependents;
  std::vector<std::size_t> unmet;
  std::set<std::size_t> ready;
  for (CUgraphNode node : nodesOf(driver, graph)) {
    const std::size_t rank = vertices.size();
    // Edges that let two kernels overlap count as plain ones, which is always allowed.
    vertices.push_back(
        {.node = node, .rank = rank, .dependencies = dependenciesOf(driver, node).nodes});
    for (CUgraphNode dependency : vertices.back().dependencies)
      dependents.emplace(dependency, rank);
    if (unmet.emplace_back(vertices.back().dependencies.size()) == 0)
      ready.insert(rank);
  }
  std::vector<Vertex> ordered;
  while (!ready.empty()) {
    ordered.push_back(std::move(vertices[ready.extract(ready.begin()).value()]));
    for (auto [next, end] = dependents.equal_range(ordered.back().node); next != end; ++next)
      if (--unmet[next->second] == 0)
        ready.insert(next->second);
  }
  if (ordered.size() != vertices.size())
    throw std::runtime_error("its nodes cannot be put in order");
  return ordered;
}

bool haveOneStructure(const GraphNode &left, const GraphNode &right) {
  return left.parameters.type == right.parameters.type && left.rank == right.rank &&
         left.dependencies == right.dependencies;
}

} // namespace

CUfunction handleOf(const GraphNode &node) {
  return LaunchCall::ofNode(node.parameters.kernel, nullptr, nullptr).handle;
}

template <class Change> bool GraphShadow::follow(const Change &change) {
  try {
    change();
    return true;
  } catch (const std::exception &error) {
    refuse(error.what());
    return false;
  }
}

GraphShadow::GraphShadow(const Driver &driver, const ConditionalBodies &bodies,
                         CUgraphExec executable, CUgraph graph)
    : driver_(&driver), bodies_(&bodies) {
  follow([&] {
    nodes_ = read(graph);
    for (std::size_t place = 0; place < nodes_.size(); ++place)
      places_[nodes_[place].name] = place;
    cuuint64_t flags = 0;
    MNEME_CUDA_CALL(driver, cuGraphExecGetFlags, executable, &flags);
    if ((flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0)
      refuse("it was instantiated for launch from the device");
  });
}

void GraphShadow::refuse(const std::string &why) {
  if (refusal_.empty())
    refusal_ = why;
}

std::vector<GraphNode> GraphShadow::read(CUgraph graph) {
  const std::shared_ptr<CUgraph_st> clone = cloneOf(*driver_, graph);
  std::vector<GraphNode> nodes;
  std::map<CUgraphNode, std::size_t> ends;
  for (auto &[name, rank, dependencies] : inRunningOrder(*driver_, graph)) {
    GraphNode node;
    node.name = node.source = name;
    node.rank = rank;
    for (CUgraphNode dependency : dependencies)
      node.dependencies.push_back(nodes.size() - ends.at(dependency));
    readNode(node, clone);
    std::vector<GraphNode> followers;
    if (node.parameters.type == CU_GRAPH_NODE_TYPE_GRAPH)
      followers = readChild(node.parameters.graph.graph);
    node.followers = followers.size();
    nodes.push_back(std::move(node));
    std::ranges::move(followers, std::back_inserter(nodes));
    ends[name] = nodes.size() - 1;
  }
  if (!clone) // Any node that explains it better has been named by now.
    refuse("the driver cannot clone it, as with nodes that the device can update");
  return nodes;
}

std::vector<GraphNode> GraphShadow::readChild(CUgraph graph) {
  std::vector<GraphNode> nodes = read(graph);
  GraphNode end;
  end.parameters.type = CU_GRAPH_NODE_TYPE_EMPTY;
  std::vector<bool> hasDependents(nodes.size());
  for (std::size_t place = 0; place < nodes.size(); ++place) {
    for (const std::size_t distance : nodes[place].dependencies)
      hasDependents[place - distance] = true;
    if (nodes[place].dependencies.empty())
      nodes[place].dependencies = {place + 1};
  }
  for (std::size_t place = 0; place < nodes.size(); ++place)
    if (!hasDependents[place])
      end.dependencies.push_back(nodes.size() - place);
  if (nodes.empty())
    end.dependencies = {1};
  nodes.push_back(std::move(end));
  return nodes;
}

void GraphShadow::readNode(GraphNode &node, const std::shared_ptr<CUgraph_st> &clone) {
  CUgraphNodeParams &to = node.parameters;
  MNEME_CUDA_CALL(*driver_, cuGraphNodeGetType, node.name, &to.type);
  if (const char *objection = objectionTo(to.type)) {
    refuse(objection);
    if (to.type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
      readConditional(node);
  } else if (to.type == CU_GRAPH_NODE_TYPE_KERNEL) {
    node.clone = clone;
    if (clone)
      MNEME_CUDA_CALL(*driver_, cuGraphNodeFindInClone, &node.copy, node.name, clone.get());
    readKernel(node);
  } else if (to.type == CU_GRAPH_NODE_TYPE_MEMCPY) {
    MNEME_CUDA_CALL(*driver_, cuGraphMemcpyNodeGetParams, node.name, &to.memcpy.copyParams);
  } else if (to.type == CU_GRAPH_NODE_TYPE_MEMSET) {
    CUDA_MEMSET_NODE_PARAMS found{};
    MNEME_CUDA_CALL(*driver_, cuGraphMemsetNodeGetParams, node.name, &found);
    to = nodeParameters(found);
  } else if (to.type == CU_GRAPH_NODE_TYPE_HOST) {
    CUDA_HOST_NODE_PARAMS found{};
    MNEME_CUDA_CALL(*driver_, cuGraphHostNodeGetParams, node.name, &found);
    to = nodeParameters(found);
  } else if (to.type == CU_GRAPH_NODE_TYPE_GRAPH) {
    MNEME_CUDA_CALL(*driver_, cuGraphChildGraphNodeGetGraph, node.name, &to.graph.graph);
  } else if (to.type == CU_GRAPH_NODE_TYPE_WAIT_EVENT) {
    MNEME_CUDA_CALL(*driver_, cuGraphEventWaitNodeGetEvent, node.name, &to.eventWait.event);
  } else if (to.type == CU_GRAPH_NODE_TYPE_EVENT_RECORD) {
    MNEME_CUDA_CALL(*driver_, cuGraphEventRecordNodeGetEvent, node.name, &to.eventRecord.event);
  }
}

void GraphShadow::readKernel(GraphNode &node) const {
  CUDA_KERNEL_NODE_PARAMS found{};
  MNEME_CUDA_CALL(*driver_, cuGraphKernelNodeGetParams,
                  node.copy != nullptr ? node.copy : node.name, &found);
  node.parameters = kernelParameters(found);
}

void GraphShadow::readConditional(GraphNode &node) {
  const std::optional<std::vector<CUgraph>> bodies = bodies_->of(node.name);
  if (!bodies) {
    node.conditionalKernels = {nullptr};
    return;
  }
  for (CUgraph body : *bodies)
    for (const GraphNode &inner : read(body)) {
      if (inner.parameters.type == CU_GRAPH_NODE_TYPE_KERNEL)
        node.conditionalKernels.push_back(handleOf(inner));
      std::ranges::copy(inner.conditionalKernels, std::back_inserter(node.conditionalKernels));
    }
}

GraphNode &GraphShadow::find(CUgraphNode name) {
  const auto found = places_.find(name);
  if (found == places_.end() || nodes_[found->second].name != name)
    throw std::runtime_error("one of its nodes was updated, and Mneme cannot tell which");
  return nodes_[found->second];
}

// The application goes on naming the nodes that it instantiated, and they stay disabled.
void GraphShadow::replace(std::span<GraphNode> old, std::vector<GraphNode> fresh) {
  const bool pairsInOrder = std::ranges::equal(old, fresh, haveOneStructure);
  if (old.size() != fresh.size() ||
      (!pairsInOrder && !std::ranges::all_of(old, &GraphNode::enabled)))
    throw std::runtime_error(
        "it was updated from a graph whose nodes Mneme cannot pair with its own");
  for (std::size_t place = 0; place < old.size(); ++place) {
    fresh[place].name = pairsInOrder ? old[place].name : nullptr;
    fresh[place].enabled = old[place].enabled;
    old[place] = std::move(fresh[place]);
  }
}

bool GraphShadow::update(CUgraph graph) {
  return follow([&] { replace(nodes_, read(graph)); });
}

bool GraphShadow::update(CUgraphNode name, const CUgraphNodeParams &parameters) {
  return follow([&] {
    GraphNode &node = find(name);
    if (parameters.type == CU_GRAPH_NODE_TYPE_GRAPH) {
      replace({&node + 1, node.followers}, readChild(parameters.graph.graph));
      return;
    }
    node.parameters = parameters;
    node.source = name;
    if (node.copy != nullptr) {
      MNEME_CUDA_CALL(*driver_, cuGraphNodeSetParams, node.copy, &node.parameters);
      readKernel(node);
    }
  });
}

void GraphShadow::fuse(std::size_t place, std::size_t length, std::shared_ptr<Chain> chain,
                       const Replaced &replaced) {
  GraphNode &first = nodes_[place];
  if (!replaced.isReplaced() && first.replaced.decision.replacement != nullptr)
    return; // Its launches are counted for its own replacement.
  for (std::size_t at = place; at < place + (replaced.isReplaced() ? length : 1); ++at) {
    unfused_.try_emplace(at, nodes_[at]);
    nodes_[at].replaced = {};
    nodes_[at].enabled = at == place || replaced.standsIn();
  }
  first.chain = std::move(chain);
  first.length = length;
  first.replaced = replaced;
}

void GraphShadow::unfuse() {
  for (auto &[place, node] : std::exchange(unfused_, {}))
    nodes_[place] = std::move(node);
}

void GraphShadow::enable(CUgraphNode name, bool enabled) {
  follow([&] { find(name).enabled = enabled; });
}

} // namespace mneme::recorder::cuda
