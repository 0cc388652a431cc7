#include "recorder/cuda/BoundedWait.hpp"

#include "recorder/Vendor.hpp"
#include "recorder/cuda/OwnCalls.hpp"
#include "snapshot/Threads.hpp"

namespace mneme::recorder::cuda {

void BoundedWait::contextCreated(CUcontext context) {
  const std::scoped_lock lock(mutex_);
  contexts_.push_back(context);
}

void BoundedWait::contextDestroyed(CUcontext context) {
  const std::scoped_lock lock(mutex_);
  std::erase(contexts_, context);
}

std::future<CUresult> BoundedWait::start(CUcontext context) const {
  const auto result = std::make_shared<std::promise<CUresult>>();
  std::future<CUresult> future = result->get_future();
  startDetached([result, context, named = driver_->cuCtxSynchronize_v2,
                 setCurrent = driver_->cuCtxSetCurrent, ofCurrent = driver_->cuCtxSynchronize] {
    makesOwnCalls() = true;
    // A green context should be current in only one thread, so the newer call is the better one.
    const CUresult first = named != nullptr ? named(context) : setCurrent(context);
    result->set_value(named != nullptr || first != CUDA_SUCCESS ? first : ofCurrent());
  });
  return future;
}

void BoundedWait::finishPending(std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (const auto &[context, call] : pending_)
    if (call.wait_until(deadline) != std::future_status::ready)
      throw StillRunning("earlier work on the GPU", timeout_);
}

void BoundedWait::wait(CUcontext current) {
  finishPending(PatienceAfterTimeout);
  pending_.clear();
  pending_.emplace(current, start(current));
  {
    const std::scoped_lock lock(mutex_);
    for (CUcontext context : contexts_)
      if (!pending_.contains(context))
        pending_.emplace(context, start(context));
  }
  finishPending(timeout_);
  driver_->check(std::exchange(pending_, {}).at(current).get(), "cuCtxSynchronize");
}

} // namespace mneme::recorder::cuda
