#include "recorder/cuda/graphs/ConditionalBodies.hpp"

namespace mneme::recorder::cuda {

void ConditionalBodies::added(CUgraphNode node, CUgraph owner, std::vector<CUgraph> bodies) {
  const std::scoped_lock lock(mutex_);
  entries_[node] = {.owner = owner, .bodies = std::move(bodies)};
}

void ConditionalBodies::destroyingNode(CUgraphNode node) {
  const std::scoped_lock lock(mutex_);
  if (const auto entry = entries_.extract(node))
    for (CUgraph body : entry.mapped().bodies)
      destroyingGraph(body);
}

void ConditionalBodies::destroyingGraph(CUgraph graph) {
  const std::scoped_lock lock(mutex_);
  std::vector<CUgraphNode> nodes;
  for (const auto &[node, entry] : entries_)
    if (entry.owner == graph)
      nodes.push_back(node);
  for (CUgraphNode node : nodes)
    destroyingNode(node);
}

std::optional<std::vector<CUgraph>> ConditionalBodies::of(CUgraphNode node) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(node);
  return found == entries_.end() ? std::nullopt : std::optional(found->second.bodies);
}

} // namespace mneme::recorder::cuda
