#pragma once

#include "recorder/cuda/graphs/GraphStages.hpp"

namespace mneme::recorder::cuda {

struct BrokenReplacement : std::runtime_error {
  BrokenReplacement() : std::runtime_error("a replacement has failed") {}
};

/// Runs a graph in parts, between which replacements stand in for some of its nodes.
///
/// A launcher is thus called at each launch of the graph, and never while a stream is captured. So
/// it may synchronise or keep state on the host, and the application's graph has only the nodes
/// that the application expects. One thread at a time may use it.
class SplitGraph {
public:
  /// The ascending places of the nodes that are stood in for. It leaves those alone at which the
  /// graph cannot be split.
  static std::vector<std::size_t> placesIn(GraphShadow &shadow);

  /// \param stages Each of those nodes has one to itself.
  SplitGraph(Process &process, CUcontext context, std::unique_ptr<GraphStages> stages);

  /// Submits the next stage, or what stands in for it. \throws std::runtime_error
  static void submitNext(Process &process, GraphStages &stages, const GraphShadow &shadow,
                         CUcontext context, CUstream stream);
  /// \throws std::runtime_error, after which some of it may have been submitted.
  void submit(const GraphShadow &shadow, CUstream stream);

private:
  Process *process_;
  CUcontext context_;
  std::unique_ptr<GraphStages> stages_;
  /// A launch of a graph waits for the one before, in whichever stream that was.
  std::shared_ptr<CUevent_st> lastLaunch_;
};

} // namespace mneme::recorder::cuda
