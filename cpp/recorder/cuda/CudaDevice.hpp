#pragma once

#include "recorder/Report.hpp"
#include "recorder/Vendor.hpp"
#include "recorder/cuda/BoundedWait.hpp"
#include "recorder/cuda/GreenContexts.hpp"
#include "recorder/cuda/LaunchTimer.hpp"
#include "recorder/cuda/StreamCaptures.hpp"
#include "recorder/cuda/textures/Arrays.hpp"

#include <map>

namespace mneme::recorder::cuda {

/// The calling thread's current context. What it allocates there stays until the context ends.
/// Where the GPU has no room for that, captures do without, more slowly.
class CudaDevice final : public Device {
public:
  CudaDevice(const Driver &driver, Report &report, std::chrono::milliseconds timeout)
      : streamCaptures(driver), greenContexts(driver), arrays(driver), driver_(&driver),
        report_(&report), idle_(driver, timeout) {}

  [[nodiscard]] const char *obstacle() const override;
  void synchronize() override;
  std::optional<std::chrono::nanoseconds> takeKernelTime() override;
  void startGather(std::span<const Extent> pieces, char *destination) override;
  void finishGather() override;
  char *slot(std::size_t index) override;
  bool canScan(const Allocation &allocation, Extent part) override;
  std::optional<Scanned> scan(std::span<const Extent> chunks, const PointerTable &table) override;

  /// Call these just before and after a captured launch is submitted.
  void startTiming(CUstream stream);
  void stopTiming() { resources().timer.stop(*driver_); }

  /// Whether the recorder's own memory starts here.
  bool isOwnMemory(CUdeviceptr address);

  void contextCreated(CUcontext context) { idle_.contextCreated(context); }
  void contextDestroyed(CUcontext context);

  StreamCaptures streamCaptures;
  GreenContexts greenContexts;
  Arrays arrays;

private:
  struct Resources {
    std::size_t pinnedSlots = 0;
    CUfunction scanKernel = nullptr;
    CUfunction delayKernel = nullptr;
    LaunchTimer timer;
    CUdeviceptr scratch = 0;
    std::size_t scratchSize = 0;
  };

  [[nodiscard]] CUcontext currentContext() const;
  Resources &resources();
  /// \throws std::runtime_error
  void loadKernels(Resources &own);
  /// Whether the scanning kernel is loaded, and `size` bytes of scratch memory are there for it.
  bool prepareScan(Resources &own, std::size_t size);

  const Driver *driver_;
  Report *report_;
  BoundedWait idle_;
  std::mutex mutex_; ///< Guards the map. Only a capture uses its values.
  std::map<CUcontext, Resources> resources_;
};

} // namespace mneme::recorder::cuda
