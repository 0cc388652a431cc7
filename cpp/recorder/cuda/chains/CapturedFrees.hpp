#pragma once

#include "recorder/cuda/Driver.hpp"
#include "recorder/memory/FreedBlocks.hpp"

#include <atomic>
#include <map>
#include <mutex>

namespace mneme::recorder::cuda {

/// Notes which of PyTorch's blocks are freed right after each node of a graph is captured. Nothing
/// else tells which arrays of a graph are dead. Any thread may use it.
class CapturedFrees {
public:
  /// A call has just added a node to the stream's capture.
  void opened(const Driver &driver, CUstream stream);
  /// The application's next call might read what it frees later.
  void close();
  /// The blocks that were freed after that node. It gives them only once, since the handle may come
  /// to stand for another node.
  std::vector<Extent> take(CUgraphNode node);

private:
  std::atomic<bool> isOpen_{false};
  std::mutex mutex_; ///< Guards the rest.
  CUgraphNode last_ = nullptr;
  std::optional<FreedBlocks> blocks_;
  std::map<CUgraphNode, std::vector<Extent>> freed_;
};

} // namespace mneme::recorder::cuda
