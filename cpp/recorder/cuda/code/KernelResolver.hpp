#pragma once

#include "recorder/Recorder.hpp"
#include "recorder/cuda/Driver.hpp"
#include "recorder/cuda/code/KernelTraits.hpp"
#include "recorder/cuda/code/ModuleRegistry.hpp"
#include "recorder/cuda/code/Ptx.hpp"

namespace mneme::recorder::cuda {

/// What a handle stands for in one context.
struct ResolvedKernel {
  Kernel *kernel;
  CUfunction function;
  CUmodule module;
  KernelTraits traits;
};

/// Finds the name and the code behind the driver's handles. Any thread may use it.
class KernelResolver {
public:
  KernelResolver(Recorder &recorder, const Driver &driver);

  /// \param handle A CUfunction or a CUkernel. It is loaded if need be.
  /// \throws std::runtime_error
  ResolvedKernel resolve(CUfunction handle, CUcontext context);
  /// The first kernel that was resolved and uses the device heap, or null.
  [[nodiscard]] const Kernel *heapUser() const { return heapUser_; }

  /// Changes whenever a handle may have come to stand for something else.
  [[nodiscard]] std::uint64_t epoch() const { return epoch_; }

  /// The calling thread enters a driver call.
  static void beginCall();
  /// That call has found the kernel in its library.
  static void lookedUp(CUkernel kernel);
  /// That call launches the kernel. CUPTI 12 loads its module just before it reports the call, so a
  /// cubin that has arrived since the kernel was looked up is the kernel's.
  /// \throws std::runtime_error
  void launching(CUfunction handle);
  /// If exactly one cubin has arrived during that call, it is `module`'s.
  void attributeLoadTo(CUmodule module);
  void attributeLoadTo(CUfunction handle);

  void loaded(ModuleRegistry::Key key, std::string cubin);
  void unloaded(ModuleRegistry::Key key);
  void contextDestroyed(CUcontext context);

  PtxRegistry ptx;

private:
  ResolvedKernel lookUp(CUfunction handle, CUcontext context);
  /// A kernel that is filtered out needs its traits too, since it may allocate from the heap.
  KernelTraits cachedTraitsOf(const Kernel &kernel);
  void forgetHandles();

  Recorder *recorder_;
  const Driver *driver_;
  std::atomic<std::uint64_t> epoch_;
  ModuleRegistry modules_;
  std::atomic<const Kernel *> heapUser_{nullptr};
  std::mutex mutex_; ///< Guards the rest. Never held across a driver call.
  std::map<std::pair<CUfunction, CUcontext>, ResolvedKernel> kernels_;
  /// Unlike handles, these stay valid when a module is unloaded.
  std::map<const Kernel *, KernelTraits> traits_;
};

} // namespace mneme::recorder::cuda
