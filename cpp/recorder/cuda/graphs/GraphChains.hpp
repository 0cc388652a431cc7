#pragma once

#include "recorder/cuda/graphs/GraphShadow.hpp"

namespace mneme::recorder::cuda {

/// Nothing unless the node is a copy or a fill that may be a step.
std::optional<Transfer> transferOf(const GraphNode &node, AllocationTable &allocations);

/// Finds the chains of replacements among a graph's nodes, and notes in the first node of each what
/// becomes of it. GraphShadow::unfuse() undoes that. It never throws.
///
/// A chain's nodes follow each other, and nothing else depends on any but the last.
/// \param obstacleTo Why the graph cannot take the replacement of a chain that ends in that launch,
/// or null.
void fuseChains(
    Process &process, LaunchReplacer &replacer, GraphShadow &shadow, CUcontext context,
    const std::function<const char *(const CudaLaunch &, const Replaced &)> &obstacleTo);

} // namespace mneme::recorder::cuda
