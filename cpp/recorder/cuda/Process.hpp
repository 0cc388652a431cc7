#pragma once

#include "recorder/cuda/CudaDevice.hpp"
#include "recorder/cuda/ScopeMatcher.hpp"
#include "recorder/cuda/chains/CapturedFrees.hpp"
#include "recorder/cuda/code/KernelResolver.hpp"
#include "recorder/cuda/replace/GlobalReader.hpp"
#include "recorder/cuda/textures/TextureObjects.hpp"

#include <set>

namespace mneme::recorder::cuda {

/// What is known of the application's use of CUDA. Any thread may use it.
struct Process {
  Process(Recorder &core, const Driver &table)
      : recorder(&core), driver(table), device(driver, core.report(), core.config().captureTimeout),
        kernels(core, driver), watched(driver, core.config().captureTimeout) {}

  [[nodiscard]] bool isCapturing(CUstream stream) const {
    return device.streamCaptures.isSeenIn(stream);
  }

  /// Reports a launch that cannot be captured.
  /// \param handle A CUfunction or a CUkernel.
  void drop(CUfunction handle, std::string_view why) const {
    const RelaxedCaptureMode relaxed(driver);
    if (const char *name = symbolOf(driver, handle))
      recorder->dropByName(name, why);
    else
      recorder->report().dropped("a kernel that the driver does not name", why);
  }

  CUfunc_cache cacheConfigOf(const std::string &kernel) {
    const std::scoped_lock lock(mutex);
    const auto found = cacheConfigs.find(kernel);
    return found == cacheConfigs.end() ? CU_FUNC_CACHE_PREFER_NONE : found->second;
  }

  Recorder *recorder;
  Driver driver;
  CudaDevice device;
  KernelResolver kernels;
  GlobalReader watched;
  ScopeMatcher scopes;
  CapturedFrees capturedFrees;
  TextureObjects textures{device.arrays};
  /// How often `cacheConfigs` has changed.
  std::atomic<std::uint64_t> cacheChanges{0};

  std::mutex mutex; ///< Guards the rest.
  /// Memory that is multicast, or that was imported and so might be multicast.
  std::set<CUmemGenericAllocationHandle> foreignHandles;
  /// A number for each block of physical memory, whose handle may be used again for another.
  std::map<CUmemGenericAllocationHandle, std::uint64_t> blocks;
  std::uint64_t lastBlock = 0;
  /// By the kernel's symbol, since it may be set through one handle and launched through another.
  /// The driver has no call that returns it.
  std::map<std::string, CUfunc_cache> cacheConfigs;
};

} // namespace mneme::recorder::cuda
