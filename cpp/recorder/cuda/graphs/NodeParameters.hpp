/// \file
/// Turns the parameters of each kind of graph node into the driver's union of them all.
#pragma once

#include <cuda.h>

namespace mneme::recorder::cuda {

inline CUgraphNodeParams nodeParameters(CUgraphNodeType type) {
  CUgraphNodeParams node{};
  node.type = type;
  return node;
}

/// Takes any version of CUDA_KERNEL_NODE_PARAMS.
template <class Kernel> CUgraphNodeParams kernelParameters(const Kernel &from) {
  CUgraphNodeParams node = nodeParameters(CU_GRAPH_NODE_TYPE_KERNEL);
  node.kernel = {from.func,         from.gridDimX,  from.gridDimY,  from.gridDimZ,
                 from.blockDimX,    from.blockDimY, from.blockDimZ, from.sharedMemBytes,
                 from.kernelParams, from.extra,     nullptr,        nullptr};
  if constexpr (requires { from.kern; }) {
    node.kernel.kern = from.kern;
    node.kernel.ctx = from.ctx;
  }
  return node;
}

inline CUgraphNodeParams nodeParameters(const CUDA_MEMCPY3D &from, CUcontext context) {
  CUgraphNodeParams node = nodeParameters(CU_GRAPH_NODE_TYPE_MEMCPY);
  node.memcpy.copyParams = from;
  node.memcpy.copyCtx = context;
  return node;
}

inline CUgraphNodeParams nodeParameters(const CUDA_MEMSET_NODE_PARAMS &from,
                                        CUcontext context = nullptr) {
  CUgraphNodeParams node = nodeParameters(CU_GRAPH_NODE_TYPE_MEMSET);
  node.memset = {from.dst,   from.pitch,  from.value, from.elementSize,
                 from.width, from.height, context};
  return node;
}

inline CUgraphNodeParams nodeParameters(const CUDA_HOST_NODE_PARAMS &from) {
  CUgraphNodeParams node = nodeParameters(CU_GRAPH_NODE_TYPE_HOST);
  node.host = {.fn = from.fn, .userData = from.userData};
  return node;
}

inline CUgraphNodeParams nodeParameters(CUgraph child) {
  CUgraphNodeParams node = nodeParameters(CU_GRAPH_NODE_TYPE_GRAPH);
  node.graph.graph = child;
  return node;
}

/// \param type Of a node that records the event, or of one that waits for it.
inline CUgraphNodeParams nodeParameters(CUgraphNodeType type, CUevent event) {
  CUgraphNodeParams node = nodeParameters(type);
  (type == CU_GRAPH_NODE_TYPE_WAIT_EVENT ? node.eventWait.event : node.eventRecord.event) = event;
  return node;
}

} // namespace mneme::recorder::cuda
