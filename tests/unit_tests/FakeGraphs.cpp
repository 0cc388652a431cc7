#include "FakeGraphs.hpp"

#include <algorithm>
#include <cstring>

namespace mneme::test {
namespace {

template <class Handle> FakeGraph &graphOf(Handle handle) {
  return *reinterpret_cast<FakeGraph *>(handle);
}
FakeNode &nodeOf(CUgraphNode handle) { return *reinterpret_cast<FakeNode *>(handle); }
CUgraphNode handleOf(FakeNode &node) { return reinterpret_cast<CUgraphNode>(&node); }

FakeGraph &copyOf(FakeGraph &graph) {
  auto *copy = new FakeGraph;
  for (FakeNode &node : graph.nodes)
    nodeOf(copy->add(node.parameters, {})).original = handleOf(node);
  return *copy;
}

void run(const FakeGraph &graph) {
  for (const FakeNode &node : graph.nodes)
    if (node.parameters.type == CU_GRAPH_NODE_TYPE_KERNEL)
      *node.number = (*node.number * 10) + node.digit;
    else if (node.parameters.type == CU_GRAPH_NODE_TYPE_GRAPH)
      run(graphOf(node.parameters.graph.graph));
}

template <class Handle> CUresult destroy(Handle handle) {
  delete &graphOf(handle);
  return CUDA_SUCCESS;
}

template <class Value> CUresult give(Value *destination, Value value) {
  *destination = value;
  return CUDA_SUCCESS;
}

CUresult list(const std::vector<CUgraphNode> &nodes, CUgraphNode *destination, std::size_t *count) {
  if (destination != nullptr)
    std::ranges::copy(nodes, destination);
  return give(count, nodes.size());
}

void addQueries(recorder::cuda::Driver &table) {
  table.cuGraphGetNodes = [](CUgraph graph, CUgraphNode *destination, std::size_t *count) {
    std::vector<CUgraphNode> nodes;
    std::ranges::transform(graphOf(graph).nodes, std::back_inserter(nodes), handleOf);
    return list(nodes, destination, count);
  };
  table.cuGraphNodeGetDependencies = [](CUgraphNode node, CUgraphNode *destination,
                                        CUgraphEdgeData *, std::size_t *count) {
    return list(nodeOf(node).dependencies, destination, count);
  };
  table.cuGraphNodeGetType = [](CUgraphNode node, CUgraphNodeType *type) {
    return give(type, nodeOf(node).parameters.type);
  };
  table.cuGraphChildGraphNodeGetGraph = [](CUgraphNode node, CUgraph *child) {
    return give(child, nodeOf(node).parameters.graph.graph);
  };
  table.cuGraphKernelNodeGetParams = [](CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *found) {
    std::memcpy(found, &nodeOf(node).parameters.kernel, sizeof *found);
    return CUDA_SUCCESS;
  };
  table.cuGraphNodeFindInClone = [](CUgraphNode *found, CUgraphNode original, CUgraph clone) {
    return give(found,
                handleOf(*std::ranges::find(graphOf(clone).nodes, original, &FakeNode::original)));
  };
  table.cuGraphExecGetFlags = [](CUgraphExec, cuuint64_t *flags) { return give(flags, {}); };
}

} // namespace

void FakeNode::set(const CUgraphNodeParams &given) {
  parameters = given;
  if (given.type != CU_GRAPH_NODE_TYPE_KERNEL)
    return;
  digit = *static_cast<int *>(given.kernel.kernelParams[0]);
  number = *static_cast<int **>(given.kernel.kernelParams[1]);
  arguments = {&digit, static_cast<void *>(&number)};
  parameters.kernel.kernelParams = arguments.data();
}

CUgraphNode FakeGraph::add(const CUgraphNodeParams &parameters,
                           std::vector<CUgraphNode> dependencies) {
  nodes.emplace_back().set(parameters);
  nodes.back().dependencies = std::move(dependencies);
  return handleOf(nodes.back());
}

CUresult launchFakeGraph(CUgraphExec executable, CUstream stream) {
  cuGraphLaunch_params parameters{executable, stream};
  CUresult result = CUDA_SUCCESS;
  fakeCuda().call(CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch, parameters, [&] {
    CUgraphExec chosen = resultOf("substitution") == CUDA_SUCCESS ? parameters.hGraph : executable;
    result = chosen == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    if (chosen != nullptr)
      run(graphOf(chosen));
  });
  return result;
}

void addFakeGraphs(recorder::cuda::Driver &table) {
  addQueries(table);
  table.cuGraphCreate = [](CUgraph *graph, unsigned) {
    return give(graph, (new FakeGraph)->graph());
  };
  table.cuGraphClone = [](CUgraph *clone, CUgraph graph) {
    if (FakeCuda::captureMode != CU_STREAM_CAPTURE_MODE_RELAXED) // It might ruin a capture.
      return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return give(clone, copyOf(graphOf(graph)).graph());
  };
  table.cuGraphInstantiateWithFlags = [](CUgraphExec *made, CUgraph graph, unsigned long long) {
    return give(made, copyOf(graphOf(graph)).executable());
  };
  table.cuGraphDestroy = destroy;
  table.cuGraphExecDestroy = destroy;
  table.cuGraphAddNode = [](CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                            const CUgraphEdgeData *, std::size_t count, CUgraphNodeParams *given) {
    return give(node, graphOf(graph).add(*given, {dependencies, dependencies + count}));
  };
  table.cuGraphNodeSetParams = [](CUgraphNode node, CUgraphNodeParams *given) {
    nodeOf(node).set(*given);
    return CUDA_SUCCESS;
  };
  table.cuGraphExecNodeSetParams = [](CUgraphExec, CUgraphNode node, CUgraphNodeParams *given) {
    if (resultOf("cuGraphExecNodeSetParams") == CUDA_SUCCESS)
      nodeOf(node).set(*given);
    return resultOf("cuGraphExecNodeSetParams");
  };
  table.cuGraphLaunch = [](CUgraphExec executable, CUstream stream) {
    const CUresult chosen = resultOf("cuGraphLaunch");
    return chosen != CUDA_SUCCESS ? chosen : launchFakeGraph(executable, stream);
  };
  table.cuGraphKernelNodeGetAttribute = [](auto...) { return CUDA_SUCCESS; };
  table.cuGraphKernelNodeCopyAttributes = [](auto...) { return CUDA_SUCCESS; };
  table.cuGraphUpload = [](auto...) { return resultOf("cuGraphUpload"); };
  table.cuEventCreate = [](auto...) { return CUDA_SUCCESS; };
  table.cuEventDestroy = [](auto...) { return CUDA_SUCCESS; };
  table.cuEventRecord = [](auto...) { return CUDA_SUCCESS; };
  table.cuStreamCreate = [](auto...) { return CUDA_SUCCESS; };
  table.cuStreamDestroy = [](auto...) { return CUDA_SUCCESS; };
  table.cuStreamQuery = [](auto...) { return CUDA_SUCCESS; };
  table.cuStreamWaitEvent = [](auto...) { return CUDA_SUCCESS; };
}

} // namespace mneme::test
