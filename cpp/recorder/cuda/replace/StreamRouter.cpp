#include "recorder/cuda/replace/StreamRouter.hpp"

#include <algorithm>
#include <cupti.h>

namespace mneme::recorder::cuda {
namespace {

thread_local StreamRouter *activeRouter = nullptr;

struct Route {
  CUpti_CallbackId id;
  bool isWork;
  /// Finds the stream among the parameters.
  CUstream &(*streamIn)(void *parameters, CUlaunchConfig &copy);
};

template <class Parameters> CUstream &streamIn(void *parameters, CUlaunchConfig &copy) {
  auto &call = *static_cast<Parameters *>(parameters);
  if constexpr (requires { call.config; }) { // The launcher's own structure must not change.
    copy = *call.config;
    call.config = &copy;
    return copy.hStream;
  } else {
    return call.hStream;
  }
}

// clang-format off
#define MNEME_ROUTE(name, isWork) \
  {CUPTI_DRIVER_TRACE_CBID_##name, isWork, streamIn<name##_params>}, \
  {CUPTI_DRIVER_TRACE_CBID_##name##_ptsz, isWork, streamIn<name##_params>},

constexpr auto Routes = std::to_array<Route>({
  MNEME_ROUTE(cuLaunchKernel, true) MNEME_ROUTE(cuLaunchKernelEx, true)
  MNEME_ROUTE(cuLaunchCooperativeKernel, true) MNEME_ROUTE(cuGraphLaunch, true)
  MNEME_ROUTE(cuLaunchHostFunc, true)
  MNEME_ROUTE(cuMemsetD8Async, true) MNEME_ROUTE(cuMemsetD32Async, true)
  MNEME_ROUTE(cuMemcpyAsync, true) MNEME_ROUTE(cuMemcpyDtoDAsync_v2, true)
  MNEME_ROUTE(cuMemcpyHtoDAsync_v2, true) MNEME_ROUTE(cuMemcpyDtoHAsync_v2, true)

  MNEME_ROUTE(cuMemAllocAsync, false) MNEME_ROUTE(cuMemAllocFromPoolAsync, false)
  MNEME_ROUTE(cuMemFreeAsync, false)
  MNEME_ROUTE(cuEventRecord, false) MNEME_ROUTE(cuEventRecordWithFlags, false)
  MNEME_ROUTE(cuStreamWaitEvent, false)
  MNEME_ROUTE(cuStreamSynchronize, false) MNEME_ROUTE(cuStreamQuery, false)
});
// clang-format on

/// The names of the other calls that queue work start so. They are taken to use the default stream.
constexpr std::array OtherWork{"cuMemcpy", "cuMemset", "cuStreamWrite", "cuStreamBatch",
                               "cuStreamAddCallback"};

} // namespace

StreamRouter::StreamRouter(const Driver &driver, CUstream stream, WatchedLauncher &launcher)
    : driver_(&driver), stream_(stream), launcher_(&launcher) {
  activeRouter = this;
}

StreamRouter::~StreamRouter() {
  activeRouter = nullptr;
  join();
}

StreamRouter *StreamRouter::active() { return activeRouter; }

std::vector<CUpti_CallbackId> StreamRouter::callbacks() {
  std::vector<CUpti_CallbackId> ids(Routes.size());
  std::ranges::transform(Routes, ids.begin(), &Route::id);
  return ids;
}

std::shared_ptr<CUevent_st> StreamRouter::endOf(CUstream stream) const {
  CUevent event = nullptr;
  MNEME_CUDA_CALL(*driver_, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  std::shared_ptr<CUevent_st> owner(event, driver_->cuEventDestroy);
  MNEME_CUDA_CALL(*driver_, cuEventRecord, event, stream);
  return owner;
}

// It can fail only after a fault, which the program's next call reports.
void StreamRouter::join() {
  for (const auto &each : std::exchange(loose_, {}))
    driver_->cuStreamWaitEvent(stream_, each.get(), 0);
}

void StreamRouter::route(CUstream &stream) {
  if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD ||
      stream == stream_) {
    stream = stream_;
    join();
    return;
  }
  unsigned flags = 0;
  CUstreamCaptureStatus capture{};
  if (driver_->cuStreamGetFlags(stream, &flags) == CUDA_SUCCESS &&
      (flags & CU_STREAM_NON_BLOCKING) == 0 &&
      driver_->cuStreamIsCapturing(stream, &capture) == CUDA_SUCCESS &&
      capture == CU_STREAM_CAPTURE_STATUS_NONE)
    tied_ = stream;
}

void StreamRouter::entering(CUpti_CallbackId id, const CUpti_CallbackData &data) {
  tied_ = nullptr;
  isWork_ = std::ranges::any_of(OtherWork, [&](const char *start) {
    return std::string_view(data.functionName).starts_with(start);
  });
  if (const auto *known = std::ranges::find(Routes, id, &Route::id); known != Routes.end()) {
    isWork_ = known->isWork;
    route(known->streamIn(const_cast<void *>(data.functionParams), config_));
  } else if (isWork_) {
    tied_ = CU_STREAM_LEGACY;
  }
  if (stream_ == CU_STREAM_LEGACY) // The driver does the rest.
    tied_ = nullptr;
  if (tied_ != nullptr)
    MNEME_CUDA_CALL(*driver_, cuStreamWaitEvent, tied_, endOf(stream_).get(), 0);
}

void StreamRouter::leaving(const CUpti_CallbackData &data) {
  const CUresult result = *static_cast<const CUresult *>(data.functionReturnValue);
  hasQueued_ |= isWork_ && result == CUDA_SUCCESS;
  if (tied_ != nullptr)
    loose_.push_back(endOf(tied_));
  if (isWork_)
    driver_->check(result, data.functionName);
}

void StreamRouter::handle(CUpti_CallbackId id, const CUpti_CallbackData &data) noexcept {
  const bool isEntry = data.callbackSite == CUPTI_API_ENTER;
  depth_ += isEntry ? 1 : 0;
  try {
    if (depth_ == 1 && isEntry) {
      launcher_->startWaiting();
      entering(id, data);
    } else if (depth_ == 1) {
      leaving(data);
    }
  } catch (const std::exception &error) {
    if (failure_.empty())
      failure_ = error.what();
  }
  if (!isEntry && --depth_ == 0)
    launcher_->stopWaiting();
}

} // namespace mneme::recorder::cuda
