#pragma once

#include "recorder/cuda/Driver.hpp"

#include <utility>

namespace mneme::recorder::cuda {

/// Set while the calling thread's driver calls are the recorder's own, and not the application's.
inline bool &makesOwnCalls() {
  thread_local bool isSet = false;
  return isSet;
}

/// While it lives, the calling thread can call the driver as it could in a callback of that
/// context.
class OwnCalls {
public:
  OwnCalls(const Driver &driver, CUcontext context)
      : driver_(&driver), relaxed_(driver), context_(context) {
    driver.cuCtxGetCurrent(&before_);
    if (before_ != context)
      driver.cuCtxSetCurrent(context);
  }
  OwnCalls(const OwnCalls &) = delete;
  OwnCalls &operator=(const OwnCalls &) = delete;
  ~OwnCalls() {
    if (before_ != context_)
      driver_->cuCtxSetCurrent(before_);
    makesOwnCalls() = wasSet_;
  }

private:
  const Driver *driver_;
  bool wasSet_ = std::exchange(makesOwnCalls(), true);
  RelaxedCaptureMode relaxed_;
  CUcontext context_;
  CUcontext before_ = nullptr;
};

} // namespace mneme::recorder::cuda
