#include "recorder/cuda/GreenContexts.hpp"

namespace mneme::recorder::cuda {

CUcontext GreenContexts::created(CUgreenCtx green, CUdevice device) {
  CUcontext context = nullptr;
  CUcontext primary = nullptr;
  CUdevResource share{};
  MNEME_CUDA_CALL(*driver_, cuCtxFromGreenCtx, &context, green);
  MNEME_CUDA_CALL(*driver_, cuGreenCtxGetDevResource, green, &share, CU_DEV_RESOURCE_TYPE_SM);
  // The green context holds the primary one, so this neither starts it nor ends it.
  MNEME_CUDA_CALL(*driver_, cuDevicePrimaryCtxRetain, &primary, device);
  MNEME_CUDA_CALL(*driver_, cuDevicePrimaryCtxRelease, device);
  const std::scoped_lock lock(mutex_);
  greens_[context] = {.primary = primary, .multiprocessors = share.sm.smCount};
  return context;
}

CUcontext GreenContexts::destroying(CUgreenCtx green) {
  CUcontext context = nullptr;
  MNEME_CUDA_CALL(*driver_, cuCtxFromGreenCtx, &context, green);
  const std::scoped_lock lock(mutex_);
  greens_.erase(context);
  return context;
}

bool GreenContexts::exist() const {
  const std::scoped_lock lock(mutex_);
  return !greens_.empty();
}

std::optional<GreenContexts::Green> GreenContexts::find(CUcontext context) const {
  const std::scoped_lock lock(mutex_);
  const auto found = greens_.find(context);
  return found == greens_.end() ? std::nullopt : std::optional(found->second);
}

CUcontext GreenContexts::ownerOf(CUcontext context) const {
  const std::optional<Green> green = find(context);
  return green ? green->primary : context;
}

} // namespace mneme::recorder::cuda
