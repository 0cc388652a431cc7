/// \file
/// The graphs of FakeCuda. Each kernel node takes (int digit, int *number) and appends the one to
/// the other, so that the number shows which nodes ran, and in which order.
#pragma once

#include "FakeCuda.hpp"

#include <list>

namespace mneme::test {

struct FakeNode {
  CUgraphNodeParams parameters{};
  std::vector<CUgraphNode> dependencies;
  CUgraphNode original = nullptr;
  int digit = 0;
  int *number = nullptr;
  std::array<void *, 2> arguments{};

  /// Copies the arguments, as the driver does.
  void set(const CUgraphNodeParams &given);
};

/// Its address is its CUgraph, and its CUgraphExec too.
struct FakeGraph {
  /// Each comes after its dependencies.
  std::list<FakeNode> nodes;

  CUgraphNode add(const CUgraphNodeParams &parameters, std::vector<CUgraphNode> dependencies);
  CUgraph graph() { return reinterpret_cast<CUgraph>(this); }
  CUgraphExec executable() { return reinterpret_cast<CUgraphExec>(this); }
};

/// As the application or the adapter calls it, with its callbacks. The failure "substitution" makes
/// the driver ignore what a callback has done to its parameter.
CUresult launchFakeGraph(CUgraphExec executable, CUstream stream);

void addFakeGraphs(recorder::cuda::Driver &table);

} // namespace mneme::test
