#pragma once

#include "recorder/cuda/graphs/GraphShadow.hpp"

namespace mneme::recorder::cuda {

using OwnedExecutable = std::shared_ptr<CUgraphExec_st>;

/// A graph with no nodes.
/// \throws std::runtime_error, as do the members below.
OwnedExecutable instantiateNothing(const Driver &driver);

/// A graph, cut into smaller ones that between them run each node once.
///
/// Events carry the dependencies from one stage to another. The stages can therefore also run side
/// by side, as parallel branches that wait for each other need.
class GraphStages {
public:
  /// Makes every stage ready, since nothing can be taken back once the first has run.
  /// \param alone The places of the nodes that get a stage to themselves. That of a chain
  /// that is stood in for has all of its nodes.
  /// \param staysInOrder launchTheRest() will not be used, so it needs no events.
  GraphStages(const Driver &driver, CUcontext context, CUstream stream,
              std::span<const GraphNode> nodes, std::span<const std::size_t> alone,
              bool staysInOrder);

  [[nodiscard]] bool hasStarted() const { return launched_ != 0; }
  [[nodiscard]] bool hasEnded() const { return launched_ == stages_.size(); }
  /// The place of the next stage's first node.
  [[nodiscard]] std::size_t nextNode() const { return stages_.at(launched_).first; }
  void launchNext();
  void skipNext() { ++launched_; }
  /// Makes the first stage the next, and sends all to that stream.
  void rewind(CUstream stream) {
    launched_ = 0;
    stream_ = stream;
  }
  /// Launches each remaining stage in a stream of its own. Later work in the graph's stream waits
  /// for all of them.
  void launchTheRest();

private:
  struct Stage {
    std::size_t first;
    OwnedExecutable executable;
  };

  Stage build(std::span<const GraphNode> nodes, std::size_t first, std::size_t end);
  CUevent makeEvent();

  const Driver *driver_;
  CUcontext context_;
  CUstream stream_;
  std::vector<std::shared_ptr<CUevent_st>> events_;
  /// By a node's place, the event that marks its end. Only nodes that a later stage depends on have
  /// one.
  std::map<std::size_t, CUevent> ended_;
  std::vector<Stage> stages_;
  std::size_t launched_ = 0;
};

} // namespace mneme::recorder::cuda
