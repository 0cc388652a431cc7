#include "recorder/cuda/CuptiAdapter.hpp"

#include "recorder/cuda/DriverCalls.hpp"

#include <cerrno>
#include <cupti.h>

namespace mneme::recorder::cuda {
namespace {

constexpr std::array<CUpti_CallbackId, 3> Resources{
    CUPTI_CBID_RESOURCE_MODULE_LOADED,
    CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING,
    CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
};

constexpr std::array<CUpti_CallbackId, 8> RuntimeLaunches{
    CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000,
    CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_ptsz_v7000,
    CUPTI_RUNTIME_TRACE_CBID___cudaLaunchKernel_v13000,
    CUPTI_RUNTIME_TRACE_CBID___cudaLaunchKernel_ptsz_v13000,
    CUPTI_RUNTIME_TRACE_CBID_cudaLaunchCooperativeKernel_v9000,
    CUPTI_RUNTIME_TRACE_CBID_cudaLaunchCooperativeKernel_ptsz_v9000,
    CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernelExC_v11060,
    CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernelExC_ptsz_v11060,
};

const void *runtimeFunctionOf(CUpti_CallbackId id, const void *parameters) {
  if (parameters == nullptr)
    return nullptr;
  if (id == CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernelExC_v11060 ||
      id == CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernelExC_ptsz_v11060)
    return static_cast<const cudaLaunchKernelExC_v11060_params *>(parameters)->func;
  return *static_cast<const void *const *>(parameters); // The others take it first.
}

} // namespace

CuptiAdapter::ThreadState &CuptiAdapter::thread() {
  static_assert(std::is_trivially_destructible_v<ThreadState>);
  thread_local ThreadState state;
  return state;
}

std::vector<CuptiAdapter::CallbackId> CuptiAdapter::callbacks() const {
  std::vector<CallbackId> wanted;
  for (const DriverCall &call : driverCalls())
    wanted.push_back({.domain = CUPTI_CB_DOMAIN_DRIVER_API, .id = call.id});
  for (const CUpti_CallbackId id : Resources)
    wanted.push_back({.domain = CUPTI_CB_DOMAIN_RESOURCE, .id = id});
  if (recorder_->config().scoped) // They add to the cost of every launch.
    for (const CUpti_CallbackId id : RuntimeLaunches)
      wanted.push_back({.domain = CUPTI_CB_DOMAIN_RUNTIME_API, .id = id});
  return wanted;
}

void CuptiAdapter::handle(CUpti_CallbackDomain domain, CUpti_CallbackId id,
                          const void *data) noexcept {
  // Our own driver calls raise callbacks too. Only the modules that they load are of interest.
  const bool nested = std::exchange(thread().inCallback, true);
  const int applicationErrno = errno;
  try {
    if (domain == CUPTI_CB_DOMAIN_RESOURCE)
      onResource(id, *static_cast<const CUpti_ResourceData *>(data));
    else if (!nested && domain == CUPTI_CB_DOMAIN_DRIVER_API)
      onDriverCall(id, *static_cast<const CUpti_CallbackData *>(data));
    else if (!nested && domain == CUPTI_CB_DOMAIN_RUNTIME_API)
      onRuntimeLaunch(id, *static_cast<const CUpti_CallbackData *>(data));
  } catch (const std::exception &error) {
    recorder_->report().problem(error.what());
  }
  errno = applicationErrno;
  thread().inCallback = nested;
}

void CuptiAdapter::onDriverCall(CUpti_CallbackId id, const CUpti_CallbackData &data) {
  const DriverCall *call = findDriverCall(id);
  if (call == nullptr)
    return;
  ThreadState &state = thread();
  const auto run = [&](DriverCall::Handler handler) noexcept {
    try {
      if (handler != nullptr)
        handler({.adapter = this, .data = &data, .perThreadStream = call->perThreadStream});
    } catch (const std::exception &error) {
      recorder_->report().problem(error.what());
    }
  };

  if (data.callbackSite == CUPTI_API_ENTER) {
    if (state.depth++ != 0)
      return;
    state.modulesLoaded = 0;
    run(call->before);
    state.insideGate = call->gated && state.capture == nullptr;
    if (state.insideGate)
      recorder_->gate().enter();
  } else if (state.depth > 1) {
    --state.depth;
  } else if (std::exchange(state.depth, 0) == 1) {
    const bool succeeded = *static_cast<const CUresult *>(data.functionReturnValue) == CUDA_SUCCESS;
    run(succeeded ? call->afterSuccess : call->afterFailure);
    if (state.insideGate)
      recorder_->gate().leave();
    if (state.capture != nullptr)
      recorder_->endCapture(std::unique_ptr<Capture>(std::exchange(state.capture, nullptr)),
                            succeeded ? Recorder::Outcome::Submitted : Recorder::Outcome::Refused);
  }
}

void CuptiAdapter::onRuntimeLaunch(CUpti_CallbackId id, const CUpti_CallbackData &data) {
  const bool entering = data.callbackSite == CUPTI_API_ENTER;
  thread().runtimeFunction = entering ? runtimeFunctionOf(id, data.functionParams) : nullptr;
  if (entering)
    scopes_.resolveActiveScopes();
}

void CuptiAdapter::onResource(CUpti_CallbackId id, const CUpti_ResourceData &data) {
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) {
    recorder_->allocations().removeOwnedBy(data.context);
    modules_.contextDestroyed(data.context);
    device_.contextDestroyed(data.context);
    forgetHandles();
    return;
  }
  const auto &module = *static_cast<const CUpti_ModuleResourceData *>(data.resourceDescriptor);
  const ModuleRegistry::Key key{.context = data.context, .moduleId = module.moduleId};
  if (id == CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING) {
    modules_.unloaded(key);
    forgetHandles();
  } else if (module.pCubin != nullptr) {
    modules_.loaded(key, {module.pCubin, module.cubinSize});
    ++thread().modulesLoaded;
    thread().lastModule = key;
  }
}

void CuptiAdapter::forgetHandles() {
  scopes_.forget();
  const std::scoped_lock lock(mutex_);
  kernels_.clear();
}

void CuptiAdapter::attributeLoadTo(CUmodule module) {
  if (thread().modulesLoaded == 1)
    modules_.attribute(thread().lastModule, module);
}

bool CuptiAdapter::isCapturing(CUstream stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return device_.streamCaptures > 0 &&
         driver_.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

ResolvedKernel CuptiAdapter::resolve(CUfunction handle, CUcontext context) {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto known = kernels_.find({handle, context}); known != kernels_.end())
      return known->second;
  }
  if (context == nullptr)
    throw std::runtime_error("the launching thread has no current context");
  ResolvedKernel resolved{.kernel = nullptr, .function = handle, .module = nullptr};
  const char *name = nullptr;
  auto *asKernel = reinterpret_cast<CUkernel>(handle);
  if (driver_.cuKernelGetName(&name, asKernel) == CUDA_SUCCESS)
    MNEME_CUDA_CALL(driver_, cuKernelGetFunction, &resolved.function, asKernel);
  else
    MNEME_CUDA_CALL(driver_, cuFuncGetName, &name, handle);
  MNEME_CUDA_CALL(driver_, cuFuncGetModule, &resolved.module, resolved.function);
  attributeLoadTo(resolved.module);
  resolved.kernel = &recorder_->kernel(DeviceVendors::CUDA, name,
                                       modules_.codeOf(context, resolved.module, name));
  const std::scoped_lock lock(mutex_);
  kernels_[{handle, context}] = resolved;
  return resolved;
}

void CuptiAdapter::beginLaunch(const LaunchCall &call, CUcontext context) {
  if (call.handle == nullptr || isCapturing(call.stream)) // Nothing runs.
    return;
  try {
    const ResolvedKernel resolved = resolve(call.handle, context);
    const CudaLaunch launch(driver_, context, call, resolved, scopes_, thread().runtimeFunction);
    thread().capture = recorder_->beginCapture(*resolved.kernel, launch, device_).release();
  } catch (const std::exception &error) {
    recorder_->report().dropped("a launch", error.what());
  }
}

} // namespace mneme::recorder::cuda
