#pragma once

#include "recorder/cuda/graphs/GraphShadow.hpp"

namespace mneme::recorder::cuda {

/// Puts replacements into one executable graph, after a call of the application has made or changed
/// it.
///
/// The application's own graph keeps the original kernels, whether it was captured or built node by
/// node. So a program that reads a node, changes an argument and sets it again sees what it wrote,
/// and that node is decided anew. The shadow's nodes also stay the originals, and note what runs in
/// their place. No member throws: where the driver refuses, the originals run.
///
/// A replacement that stands in for its launch cannot be a node. It is only noted here, and a
/// SplitGraph runs it.
class GraphReplacer {
public:
  GraphReplacer(Process &process, LaunchReplacer &launches, CUgraphExec executable,
                CUcontext context, GraphShadow &shadow);

  void instantiated();
  /// The application has given a node these parameters.
  void changed(CUgraphNode name, const CUgraphNodeParams &parameters);
  /// The application has updated the whole from `graph`.
  void updated(CUgraph graph);
  /// Notes the chains anew. A SplitGraph runs their replacements too.
  void fuse();

private:
  /// \param holder Has the node's attributes.
  /// \param into Gets what to launch, if the node is replaced.
  Replaced decide(const CUgraphNodeParams &parameters, CUgraphNode holder,
                  std::optional<Substitution> *into = nullptr);
  [[nodiscard]] const char *obstacleTo(const CudaLaunch &launch, const Replaced &replaced) const;
  /// Notes in the shadow what is to run. If anything is replaced, `apply` must make it so.
  void settle(std::span<GraphNode> nodes, const std::function<void()> &apply);
  void applyToNode(CUgraphNode name, CUgraphNodeParams parameters);
  std::shared_ptr<CUgraph_st> replacedClone(CUgraph graph);
  void replaceIn(CUgraph clone);

  Process *process_;
  const Driver *driver_;
  LaunchReplacer *launches_;
  CUgraphExec executable_;
  CUcontext context_;
  GraphShadow *shadow_;
};

} // namespace mneme::recorder::cuda
