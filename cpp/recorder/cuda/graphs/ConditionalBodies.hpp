#pragma once

#include "recorder/cuda/Driver.hpp"

#include <map>
#include <mutex>
#include <optional>

namespace mneme::recorder::cuda {

/// The graphs inside conditional nodes. The driver shows them only to the call that adds the node.
/// Any thread may use it.
class ConditionalBodies {
public:
  void added(CUgraphNode node, CUgraph owner, std::vector<CUgraph> bodies);
  void destroyingNode(CUgraphNode node);
  void destroyingGraph(CUgraph graph);
  /// Nothing if the call that added the node was not seen.
  [[nodiscard]] std::optional<std::vector<CUgraph>> of(CUgraphNode node) const;

private:
  struct Entry {
    CUgraph owner;
    std::vector<CUgraph> bodies;
  };

  mutable std::recursive_mutex mutex_;
  std::map<CUgraphNode, Entry> entries_;
};

} // namespace mneme::recorder::cuda
