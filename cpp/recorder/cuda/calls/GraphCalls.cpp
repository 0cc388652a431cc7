// Driver calls that make, change or launch executable graphs. A change that is missed here would be
// missed when a graph is run in stages, so whatever is not followed must refuse the graph.
#include "recorder/cuda/calls/DriverCallRows.hpp"
#include "recorder/cuda/calls/Ordering.hpp"
#include "recorder/cuda/graphs/NodeParameters.hpp"

namespace mneme::recorder::cuda {
namespace {

/// Every form of the call starts with these parameters.
void instantiated(const Site &site) {
  const auto &from = site.parameters<cuGraphInstantiateWithFlags_params>();
  site.graphs->instantiated(*from.phGraphExec, from.hGraph, site.data->context);
}

/// By the call's exit, another thread's graph may have the same handle.
void destroying(const Site &site) {
  site.graphs->destroying(site.parameters<cuGraphExecDestroy_params>().hGraphExec);
}

template <class Parameters> void addedNode(const Site &site) {
  const auto &from = site.parameters<Parameters>();
  if (from.nodeParams->type != CU_GRAPH_NODE_TYPE_CONDITIONAL)
    return;
  const CUDA_CONDITIONAL_NODE_PARAMS &node = from.nodeParams->conditional;
  site.graphs->conditionalBodies.added(*from.phGraphNode, from.hGraph,
                                       {node.phGraph_out, node.phGraph_out + node.size});
}

void destroyingNode(const Site &site) {
  site.graphs->conditionalBodies.destroyingNode(site.parameters<CUgraphNode>());
}

void destroyingGraph(const Site &site) {
  site.graphs->conditionalBodies.destroyingGraph(site.parameters<CUgraph>());
}

CUgraphExec *executableOf(const Site &site) {
  return const_cast<CUgraphExec *>(&site.parameters<cuGraphLaunch_params>().hGraph);
}

void launching(const Site &site) {
  if (site.process->recorder->followsOrder()) // The graph may run before this handler returns.
    comeBetweenSteps(site);
  threadState().isStep = true;
  site.graphs->launching({.executable = executableOf(site),
                          .stream = site.streamOf(site.parameters<cuGraphLaunch_params>().hStream),
                          .context = site.data->context,
                          .perThreadStream = site.perThreadStream,
                          .number = site.data->correlationId});
}

void launchingOwn(const Site &site) { GraphRecorder::launchingOwn(executableOf(site)); }

void updated(const Site &site) {
  const auto &from = site.parameters<cuGraphExecUpdate_v2_params>();
  site.graphs->updated(from.hGraphExec, from.hGraph);
}

void setEnabled(const Site &site) {
  const auto &from = site.parameters<cuGraphNodeSetEnabled_params>();
  site.graphs->enabled(from.hGraphExec, from.hNode, from.isEnabled != 0);
}

// The new parameters that each of these calls gives to its node.

CUgraphNodeParams changeOf(const cuGraphExecNodeSetParams_params &call) { return *call.nodeParams; }

CUgraphNodeParams changeOf(const cuGraphExecKernelNodeSetParams_params &call) {
  return kernelParameters(*call.nodeParams);
}

CUgraphNodeParams changeOf(const cuGraphExecKernelNodeSetParams_v2_params &call) {
  return kernelParameters(*call.nodeParams);
}

CUgraphNodeParams changeOf(const cuGraphExecMemcpyNodeSetParams_params &call) {
  return nodeParameters(*call.copyParams, call.ctx);
}

CUgraphNodeParams changeOf(const cuGraphExecMemsetNodeSetParams_params &call) {
  return nodeParameters(*call.memsetParams, call.ctx);
}

CUgraphNodeParams changeOf(const cuGraphExecHostNodeSetParams_params &call) {
  return nodeParameters(*call.nodeParams);
}

CUgraphNodeParams changeOf(const cuGraphExecChildGraphNodeSetParams_params &call) {
  return nodeParameters(call.childGraph);
}

CUgraphNodeParams changeOf(const cuGraphExecEventRecordNodeSetEvent_params &call) {
  return nodeParameters(CU_GRAPH_NODE_TYPE_EVENT_RECORD, call.event);
}

CUgraphNodeParams changeOf(const cuGraphExecEventWaitNodeSetEvent_params &call) {
  return nodeParameters(CU_GRAPH_NODE_TYPE_WAIT_EVENT, call.event);
}

template <class Parameters> void changedNode(const Site &site) {
  const auto &from = site.parameters<Parameters>();
  site.graphs->changed(from.hGraphExec, from.hNode, changeOf(from));
}

// The calls for semaphore and memory operation nodes need no row, since those graphs are refused.
// clang-format off
#define MNEME_CHANGE(name) \
  MNEME_ANY(CUPTI_DRIVER_TRACE_CBID_##name, false, Ungated, nullptr, changedNode<name##_params>)

constexpr auto GraphRows = std::to_array<DriverCall>({
  MNEME_ROW(cuGraphAddNode, Ungated, nullptr, addedNode<cuGraphAddNode_params>)
  MNEME_ROW(cuGraphAddNode_v2, Ungated, nullptr, addedNode<cuGraphAddNode_v2_params>)
  MNEME_ROW(cuGraphDestroyNode, Ungated, destroyingNode)
  MNEME_ROW(cuGraphDestroy, Ungated, destroyingGraph)

  MNEME_ROW(cuGraphInstantiate, Ungated, nullptr, instantiated)
  MNEME_ROW(cuGraphInstantiate_v2, Ungated, nullptr, instantiated)
  MNEME_ROW(cuGraphInstantiateWithFlags, Ungated, nullptr, instantiated)
  MNEME_PTSZ(cuGraphInstantiateWithParams, Ungated, nullptr, instantiated)
  MNEME_ROW(cuGraphExecDestroy, Ungated, destroying)
  MNEME_PTSZ(cuGraphLaunch, Gated, launching, nullptr, nullptr, launchingOwn)

  MNEME_ROW(cuGraphExecUpdate, Ungated, nullptr, updated)
  MNEME_ROW(cuGraphExecUpdate_v2, Ungated, nullptr, updated)
  MNEME_ROW(cuGraphNodeSetEnabled, Ungated, nullptr, setEnabled)
  MNEME_CHANGE(cuGraphExecNodeSetParams)
  MNEME_CHANGE(cuGraphExecKernelNodeSetParams)
  MNEME_CHANGE(cuGraphExecKernelNodeSetParams_v2)
  MNEME_CHANGE(cuGraphExecMemcpyNodeSetParams)
  MNEME_CHANGE(cuGraphExecMemsetNodeSetParams)
  MNEME_CHANGE(cuGraphExecHostNodeSetParams)
  MNEME_CHANGE(cuGraphExecChildGraphNodeSetParams)
  MNEME_CHANGE(cuGraphExecEventRecordNodeSetEvent)
  MNEME_CHANGE(cuGraphExecEventWaitNodeSetEvent)
});
// clang-format on

} // namespace

std::span<const DriverCall> graphCalls() { return GraphRows; }

} // namespace mneme::recorder::cuda
