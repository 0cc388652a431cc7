#pragma once

#include "recorder/cuda/CudaDevice.hpp"
#include "recorder/cuda/ScopeMatcher.hpp"
#include "recorder/cuda/code/KernelResolver.hpp"

#include <set>

namespace mneme::recorder::cuda {

/// What is known of the application's use of CUDA. Any thread may use it.
struct Process {
  Process(Recorder &core, const Driver &table)
      : recorder(&core), driver(table), device(driver, core.report(), core.config().captureTimeout),
        kernels(core, driver) {}

  [[nodiscard]] bool isCapturing(CUstream stream) const {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return device.streamCaptures > 0 &&
           driver.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
           status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  Recorder *recorder;
  Driver driver;
  CudaDevice device;
  KernelResolver kernels;
  ScopeMatcher scopes;
  std::atomic<bool> madeTextures{false};
  std::atomic<bool> madeSurfaces{false};

  std::mutex mutex; ///< Guards foreignHandles.
  /// Memory that is multicast, or that was imported and so might be multicast.
  std::set<CUmemGenericAllocationHandle> foreignHandles;
};

} // namespace mneme::recorder::cuda
