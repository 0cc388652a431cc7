#pragma once

#include "recorder/Recorder.hpp"
#include "recorder/cuda/CudaDevice.hpp"
#include "recorder/cuda/CudaLaunch.hpp"
#include "recorder/cuda/ModuleRegistry.hpp"

#include <atomic>
#include <cupti_callbacks.h>

namespace mneme::recorder::cuda {

/// Turns CUPTI's callbacks into the recorder's terms. It knows CUPTI only by its types and the
/// driver only through a table, so that tests can feed it. Any thread may use it.
class CuptiAdapter {
public:
  struct CallbackId {
    CUpti_CallbackDomain domain;
    CUpti_CallbackId id;
  };

  CuptiAdapter(Recorder &recorder, const Driver &driver)
      : recorder_(&recorder), driver_(driver), device_(driver_, recorder.report()) {}

  /// The callbacks to enable.
  [[nodiscard]] std::vector<CallbackId> callbacks() const;
  /// Changes neither the call's parameters nor its result.
  void handle(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) noexcept;

private:
  /// Holds the table of driver calls, and the handlers that take their parameters apart.
  friend struct DriverCalls;

  /// What one thread's outermost driver call carries from its entry to its exit. It has no
  /// destructor, because calls still come after a thread's destructors have run.
  struct ThreadState {
    bool inCallback = false;
    unsigned depth = 0;
    bool insideGate = false;
    Capture *capture = nullptr;
    std::optional<Allocation> freeing;
    bool wasCapturing = false;
    const void *runtimeFunction = nullptr;
    unsigned modulesLoaded = 0;
    ModuleRegistry::Key lastModule{};
  };
  static ThreadState &thread();

  void onDriverCall(CUpti_CallbackId id, const CUpti_CallbackData &data);
  void onRuntimeLaunch(CUpti_CallbackId id, const CUpti_CallbackData &data);
  void onResource(CUpti_CallbackId id, const CUpti_ResourceData &data);

  void beginLaunch(const LaunchCall &call, CUcontext context);
  ResolvedKernel resolve(CUfunction handle, CUcontext context);
  /// If exactly one cubin has arrived during this call, it is `module`'s.
  void attributeLoadTo(CUmodule module);
  void forgetHandles();
  [[nodiscard]] bool isCapturing(CUstream stream) const;

  Recorder *recorder_;
  Driver driver_;
  CudaDevice device_;
  ModuleRegistry modules_;
  ScopeMatcher scopes_;
  std::mutex mutex_; ///< Guards kernels_. Never held across a driver call.
  std::map<std::pair<CUfunction, CUcontext>, ResolvedKernel> kernels_;
};

} // namespace mneme::recorder::cuda
