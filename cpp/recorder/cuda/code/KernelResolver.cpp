#include "recorder/cuda/code/KernelResolver.hpp"

namespace mneme::recorder::cuda {
namespace {

/// The modules that this thread has loaded since it entered its latest driver call.
struct Loads {
  unsigned count;
  ModuleRegistry::Key last;
  /// The kernel that this call has looked up, if it is such a call.
  CUkernel lookedUp;
  /// That of the call before, if exactly one module was loaded between the two.
  CUkernel loadedAhead;
};
thread_local Loads loads{};

/// What this thread has resolved lately, which spares most launches a lock and a search.
struct Recent {
  CUfunction handle;
  CUcontext context;
  std::uint64_t epoch;
  ResolvedKernel resolved;
};
thread_local std::array<Recent, 31> recents{};

std::uint64_t newEpoch() {
  static std::atomic<std::uint64_t> last{0};
  return ++last;
}

struct Identified {
  const char *name;
  CUfunction function;
  CUmodule module;
};

/// A CUkernel also shows which library its module came from.
Identified identify(const Driver &driver, CUfunction handle, PtxRegistry &ptx) {
  const RelaxedCaptureMode relaxed(driver);
  Identified found{.name = nullptr, .function = handle, .module = nullptr};
  auto *asKernel = reinterpret_cast<CUkernel>(handle);
  const bool isKernel = driver.cuKernelGetName(&found.name, asKernel) == CUDA_SUCCESS;
  if (isKernel)
    MNEME_CUDA_CALL(driver, cuKernelGetFunction, &found.function, asKernel);
  else
    MNEME_CUDA_CALL(driver, cuFuncGetName, &found.name, handle);
  MNEME_CUDA_CALL(driver, cuFuncGetModule, &found.module, found.function);
  if (isKernel && driver.cuKernelGetLibrary == nullptr)
    ptx.belongsTo(found.module, asKernel); // The calls that gave the kernel have linked it.
  else if (CUlibrary library = nullptr;
           isKernel && driver.cuKernelGetLibrary(&library, asKernel) == CUDA_SUCCESS)
    ptx.belongsTo(found.module, library);
  return found;
}

} // namespace

KernelResolver::KernelResolver(Recorder &recorder, const Driver &driver)
    : recorder_(&recorder), driver_(&driver), epoch_(newEpoch()) {}

ResolvedKernel KernelResolver::resolve(CUfunction handle, CUcontext context) {
  Recent &recent = recents.at(reinterpret_cast<std::uintptr_t>(handle) % recents.size());
  const std::uint64_t epoch = epoch_;
  if (recent.handle != handle || recent.context != context || recent.epoch != epoch)
    recent = {
        .handle = handle, .context = context, .epoch = epoch, .resolved = lookUp(handle, context)};
  return recent.resolved;
}

ResolvedKernel KernelResolver::lookUp(CUfunction handle, CUcontext context) {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto known = kernels_.find({handle, context}); known != kernels_.end())
      return known->second;
  }
  if (context == nullptr)
    throw std::runtime_error("the launching thread has no current context");
  beginCall();
  auto [name, function, module] = identify(*driver_, handle, ptx);
  attributeLoadTo(module);
  Kernel &kernel =
      recorder_->kernel(DeviceVendors::CUDA, name, modules_.codeOf(context, module, name));
  const ResolvedKernel resolved{
      .kernel = &kernel, .function = function, .module = module, .traits = cachedTraitsOf(kernel)};
  const std::scoped_lock lock(mutex_);
  if (resolved.traits.usesHeap && heapUser_ == nullptr)
    heapUser_ = &kernel;
  kernels_[{handle, context}] = resolved;
  return resolved;
}

KernelTraits KernelResolver::cachedTraitsOf(const Kernel &kernel) {
  std::unique_lock lock(mutex_);
  if (const auto known = traits_.find(&kernel); known != traits_.end())
    return known->second;
  lock.unlock();
  const KernelTraits traits = traitsOf(*kernel.identity.code, kernel.identity.name);
  lock.lock();
  return traits_[&kernel] = traits;
}

void KernelResolver::beginCall() {
  loads = {.count = 0,
           .last = loads.last,
           .lookedUp = nullptr,
           .loadedAhead = loads.count == 1 ? loads.lookedUp : nullptr};
}

void KernelResolver::lookedUp(CUkernel kernel) { loads.lookedUp = kernel; }

void KernelResolver::launching(CUfunction handle) {
  if (loads.loadedAhead == reinterpret_cast<CUkernel>(handle)) {
    CUmodule module = identify(*driver_, handle, ptx).module;
    modules_.attribute(loads.last, module); // If that call has loaded the module, it is the last.
  }
}

void KernelResolver::attributeLoadTo(CUmodule module) {
  if (loads.count == 1)
    modules_.attribute(loads.last, module);
}

void KernelResolver::attributeLoadTo(CUfunction handle) {
  if (loads.count == 1)
    attributeLoadTo(identify(*driver_, handle, ptx).module);
}

void KernelResolver::loaded(ModuleRegistry::Key key, std::string cubin) {
  modules_.loaded(key, std::move(cubin));
  ++loads.count;
  loads.last = key;
}

void KernelResolver::unloaded(ModuleRegistry::Key key) {
  modules_.unloaded(key);
  forgetHandles();
}

void KernelResolver::contextDestroyed(CUcontext context) {
  modules_.contextDestroyed(context);
  forgetHandles();
}

void KernelResolver::forgetHandles() {
  const std::scoped_lock lock(mutex_);
  kernels_.clear();
  epoch_ = newEpoch();
}

} // namespace mneme::recorder::cuda
