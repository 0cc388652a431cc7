#include "recorder/cuda/chains/CapturedFrees.hpp"

namespace mneme::recorder::cuda {

void CapturedFrees::opened(const Driver &driver, CUstream stream) {
  close();
  CUstreamCaptureStatus status{};
  const CUgraphNode *ends = nullptr;
  const CUgraphEdgeData *edges = nullptr;
  std::size_t count = 0;
  if (!FreedBlocks::areSeen() ||
      driver.cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &ends, &edges, &count) !=
          CUDA_SUCCESS ||
      status != CU_STREAM_CAPTURE_STATUS_ACTIVE || count != 1)
    return;
  const std::scoped_lock lock(mutex_);
  last_ = ends[0];
  blocks_.emplace();
  isOpen_ = true;
}

void CapturedFrees::close() {
  if (!isOpen_)
    return;
  const std::scoped_lock lock(mutex_);
  if (blocks_)
    freed_[last_] = blocks_->take();
  blocks_.reset();
  isOpen_ = false;
}

std::vector<Extent> CapturedFrees::take(CUgraphNode node) {
  const std::scoped_lock lock(mutex_);
  auto found = freed_.extract(node);
  return found ? std::move(found.mapped()) : std::vector<Extent>();
}

} // namespace mneme::recorder::cuda
