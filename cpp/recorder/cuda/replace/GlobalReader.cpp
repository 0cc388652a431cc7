#include "recorder/cuda/replace/GlobalReader.hpp"

#include <thread>

namespace mneme::recorder::cuda {

// The stream's work may be waiting for something that this thread has yet to do.
void GlobalReader::waitFor(CUstream stream) {
  const auto deadline =
      std::chrono::steady_clock::now() + (hasTimedOut_ ? std::chrono::milliseconds{0} : timeout_);
  while (driver_->cuStreamQuery(stream) == CUDA_ERROR_NOT_READY) {
    if (std::chrono::steady_clock::now() >= deadline) {
      hasTimedOut_ = true;
      throw std::runtime_error("it takes sizes or pointers from a global, which could not be read "
                               "since earlier work in its stream did not end");
    }
    std::this_thread::yield();
  }
}

std::string GlobalReader::read(CUmodule module, const WatchedGlobal &global, CUstream stream) {
  const std::uint64_t changes = changes_.load(std::memory_order_acquire);
  if (global.isConstant) {
    const std::scoped_lock lock(mutex_);
    if (const auto known = constants_.find({module, &global});
        known != constants_.end() && known->second.changes == changes)
      return known->second.contents;
  }
  const RelaxedCaptureMode relaxed(*driver_);
  CUdeviceptr address = 0;
  std::size_t size = 0;
  MNEME_CUDA_CALL(*driver_, cuModuleGetGlobal, &address, &size, module, global.name.c_str());
  if (size != global.size)
    throw std::runtime_error("the program's global " + global.name + " is not the recorded one");
  waitFor(stream);
  std::string contents(size, '\0');
  MNEME_CUDA_CALL(*driver_, cuMemcpyAsync, toInteger(addressOf(contents.data())), address, size,
                  stream);
  MNEME_CUDA_CALL(*driver_, cuStreamSynchronize, stream);
  if (global.isConstant) {
    const std::scoped_lock lock(mutex_);
    constants_[{module, &global}] = {.changes = changes, .contents = contents};
  }
  return contents;
}

} // namespace mneme::recorder::cuda
