#pragma once

#include "recorder/cuda/graphs/ConditionalBodies.hpp"
#include "recorder/cuda/replace/LaunchReplacer.hpp"

#include <map>
#include <memory>
#include <span>
#include <vector>

namespace mneme::recorder::cuda {

class Chain;

struct GraphNode {
  /// The application's node, by which its updates name this one. Null if that is not known.
  CUgraphNode name = nullptr;
  /// The node that it was last read from or set through. It is valid only during that call.
  CUgraphNode source = nullptr;
  /// Its place among the nodes of its own graph, which decides how updates pair nodes.
  std::size_t rank = 0;
  /// How far back in the list each node that it depends on lies.
  std::vector<std::size_t> dependencies;
  CUgraphNodeParams parameters{};
  bool enabled = true;

  /// A kernel's arguments and attributes are kept in a clone, since the application may change or
  /// destroy its graph. Null in a graph that is refused.
  CUgraphNode copy = nullptr;
  std::shared_ptr<CUgraph_st> clone;
  /// A child graph is listed as this node, which does nothing, followed by this many of the child's
  /// nodes.
  std::size_t followers = 0;
  /// The kernels inside a conditional node. A null stands for those of a body that is not known.
  std::vector<CUfunction> conditionalKernels;
  /// What the executable graph runs in place of the kernel, under `mneme run`.
  Replaced replaced;
  /// Set if a chain of `length` nodes starts here. `replaced` is then for all of them.
  std::shared_ptr<Chain> chain;
  std::size_t length = 1;
  /// The blocks that PyTorch freed right after it was captured.
  std::vector<Extent> freedAfter;
};

/// The CUfunction or the CUkernel of a kernel node.
CUfunction handleOf(const GraphNode &node);

/// What an executable graph will do when it is launched, which the driver does not tell. It follows
/// the graph's updates. One thread at a time may use it.
class GraphShadow {
public:
  /// Neither this nor an update throws: what cannot be followed makes a refusal.
  GraphShadow(const Driver &driver, const ConditionalBodies &bodies, CUgraphExec executable,
              CUgraph graph);

  /// The nodes in an order in which they can run. A child graph is replaced by its own nodes.
  [[nodiscard]] std::span<const GraphNode> nodes() const { return nodes_; }
  std::span<GraphNode> nodes() { return nodes_; }
  /// Why the nodes cannot be run one by one. Empty if they can.
  [[nodiscard]] const std::string &refusal() const { return refusal_; }
  void refuse(const std::string &why);

  /// These two return whether they could follow the change.
  bool update(CUgraph graph);
  bool update(CUgraphNode name, const CUgraphNodeParams &parameters);
  void enable(CUgraphNode name, bool enabled);

  /// Notes what becomes of the chain of so many nodes from `place` on. A replacement that can be a
  /// node takes the first one's place, and the others are disabled.
  void fuse(std::size_t place, std::size_t length, std::shared_ptr<Chain> chain,
            const Replaced &replaced);
  /// Brings back the application's nodes. Call it before any update.
  void unfuse();

private:
  std::vector<GraphNode> read(CUgraph graph);
  void readNode(GraphNode &node, const std::shared_ptr<CUgraph_st> &clone);
  void readKernel(GraphNode &node) const;
  void readConditional(GraphNode &node);
  /// The nodes that follow a child graph's own.
  std::vector<GraphNode> readChild(CUgraph graph);
  GraphNode &find(CUgraphNode name);
  void replace(std::span<GraphNode> old, std::vector<GraphNode> fresh);
  template <class Change> bool follow(const Change &change);

  const Driver *driver_;
  const ConditionalBodies *bodies_;
  std::vector<GraphNode> nodes_;
  std::map<CUgraphNode, std::size_t> places_;
  std::string refusal_;
  /// The nodes that fuse() has changed, as they were, by their places.
  std::map<std::size_t, GraphNode> unfused_;
};

} // namespace mneme::recorder::cuda
