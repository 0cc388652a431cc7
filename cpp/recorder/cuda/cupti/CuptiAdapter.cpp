#include "recorder/cuda/cupti/CuptiAdapter.hpp"

#include "recorder/cuda/OwnCalls.hpp"
#include "recorder/cuda/calls/Ordering.hpp"
#include "recorder/cuda/replace/StreamRouter.hpp"

#include <algorithm>
#include <cerrno>
#include <cupti.h>

namespace mneme::recorder::cuda {
namespace {

constexpr std::array<CUpti_CallbackId, 4> Resources{
    CUPTI_CBID_RESOURCE_CONTEXT_CREATED,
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

std::string_view nameOf(const DriverCall &call) {
  constexpr std::string_view Prefix = "CUPTI_DRIVER_TRACE_CBID_";
  const std::string_view name = call.idName;
  return name.substr(std::min(Prefix.size(), name.size()));
}

/// Whether the error is that of a kernel that has failed, and not that of the call itself.
bool isFault(CUresult result) {
  constexpr std::array Faults{CUDA_ERROR_ILLEGAL_ADDRESS,
                              CUDA_ERROR_LAUNCH_TIMEOUT,
                              CUDA_ERROR_ASSERT,
                              CUDA_ERROR_HARDWARE_STACK_ERROR,
                              CUDA_ERROR_ILLEGAL_INSTRUCTION,
                              CUDA_ERROR_MISALIGNED_ADDRESS,
                              CUDA_ERROR_INVALID_ADDRESS_SPACE,
                              CUDA_ERROR_INVALID_PC,
                              CUDA_ERROR_LAUNCH_FAILED,
                              CUDA_ERROR_TENSOR_MEMORY_LEAK};
  return std::ranges::find(Faults, result) != Faults.end();
}

/// At a call's exit. It first applies the result that was forced for the call, if one was.
CUresult resultOf(const CUpti_CallbackData &data) {
  auto *result = static_cast<CUresult *>(data.functionReturnValue);
  if (const std::optional<CUresult> forced = std::exchange(LaunchReplacer::forcedResult(), {}))
    *result = *forced;
  return *result;
}

const void *runtimeFunctionOf(CUpti_CallbackId id, const void *parameters) {
  if (parameters == nullptr)
    return nullptr;
  if (id == CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernelExC_v11060 ||
      id == CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernelExC_ptsz_v11060)
    return static_cast<const cudaLaunchKernelExC_v11060_params *>(parameters)->func;
  return *static_cast<const void *const *>(parameters); // The others take it first.
}

} // namespace

CuptiAdapter::CuptiAdapter(Recorder &recorder, const Driver &driver, CuptiVersion cupti)
    : cupti_(cupti), process_(recorder, driver), replacer_(process_), holder_(process_, replacer_),
      graphs_(process_, replacer_), calls_(CUPTI_DRIVER_TRACE_CBID_SIZE) {
  for (const std::span<const DriverCall> table :
       {launchCalls(), streamCalls(), moduleCalls(), memoryCalls(), textureCalls(), graphCalls()})
    for (const DriverCall &call : table)
      (calls_.at(call.id) = call).isObserved = recorder.followsOrder() && !isQuiet(nameOf(call));
}

void CuptiAdapter::considerNewerCall(CUpti_CallbackId id, std::string_view name) {
  if (id < calls_.size() && calls_[id].id == id)
    return;
  Recorder &recorder = *process_.recorder;
  std::optional<DriverCall> call = newerCall(id, name);
  if (!call && !recorder.replacements().chains().empty() && !isQuiet(name))
    call = {.id = id}; // It might observe work that is held back.
  if (call) {
    call->isObserved = recorder.followsOrder() && !isQuiet(name);
    calls_.resize(std::max<std::size_t>(calls_.size(), id + 1));
    calls_[id] = *call;
  }
}

std::vector<CuptiAdapter::CallbackId> CuptiAdapter::callbacks() const {
  std::vector<CallbackId> wanted;
  for (const DriverCall &call : calls_)
    if (call.id != CUPTI_DRIVER_TRACE_CBID_INVALID)
      wanted.push_back({.domain = CUPTI_CB_DOMAIN_DRIVER_API, .id = call.id});
  if (process_.recorder->replacements().haveLaunchers())
    for (const CUpti_CallbackId id : StreamRouter::callbacks())
      if (calls_.at(id).id != id)
        wanted.push_back({.domain = CUPTI_CB_DOMAIN_DRIVER_API, .id = id});
  for (const CUpti_CallbackId id : Resources)
    wanted.push_back({.domain = CUPTI_CB_DOMAIN_RESOURCE, .id = id});
  if (process_.recorder->config().scoped) // They add to the cost of every launch.
    for (const CUpti_CallbackId id : RuntimeLaunches)
      wanted.push_back({.domain = CUPTI_CB_DOMAIN_RUNTIME_API, .id = id});
  return wanted;
}

std::string CuptiAdapter::nameIfGated(CallbackId callback) const {
  if (callback.domain != CUPTI_CB_DOMAIN_DRIVER_API || !calls_.at(callback.id).gated)
    return {};
  return std::string(nameOf(calls_[callback.id]));
}

void CuptiAdapter::handle(CUpti_CallbackDomain domain, CUpti_CallbackId id,
                          const void *data) noexcept {
  // Our own driver calls raise callbacks too. Few of those are of interest.
  const bool nested = std::exchange(makesOwnCalls(), true);
  const int applicationErrno = errno;
  try {
    if (domain == CUPTI_CB_DOMAIN_RESOURCE)
      onResource(id, *static_cast<const CUpti_ResourceData *>(data));
    else if (domain == CUPTI_CB_DOMAIN_DRIVER_API && nested && StreamRouter::active() != nullptr)
      StreamRouter::active()->handle(id, *static_cast<const CUpti_CallbackData *>(data));
    else if (domain == CUPTI_CB_DOMAIN_DRIVER_API && id < calls_.size())
      onDriverCall(calls_[id], *static_cast<const CUpti_CallbackData *>(data), nested);
    else if (!nested && domain == CUPTI_CB_DOMAIN_RUNTIME_API)
      onRuntimeLaunch(id, *static_cast<const CUpti_CallbackData *>(data));
  } catch (const std::exception &error) {
    process_.recorder->report().problem(error.what());
  }
  errno = applicationErrno;
  makesOwnCalls() = nested;
}

void CuptiAdapter::onDriverCall(const DriverCall &call, const CUpti_CallbackData &data, bool own) {
  ThreadState &state = threadState();
  const auto run = [&](DriverCall::Handler handler) noexcept {
    try {
      if (handler == nullptr)
        return;
      // Launches skip this, since it costs time. Their handlers relax the capture mode themselves,
      // or close the gate.
      std::optional<RelaxedCaptureMode> relaxed;
      if (!call.gated)
        relaxed.emplace(process_.driver);
      handler({.process = &process_,
               .graphs = &graphs_,
               .replacer = &replacer_,
               .holder = &holder_,
               .id = call.id,
               .data = &data,
               .perThreadStream = call.perThreadStream});
    } catch (const std::exception &error) {
      process_.recorder->report().problem(error.what());
    }
  };

  if (own && data.callbackSite == CUPTI_API_ENTER) {
    run(call.beforeOwn);
  } else if (own) {
    resultOf(data);
  } else if (data.callbackSite == CUPTI_API_ENTER) {
    if (state.depth++ != 0)
      return;
    KernelResolver::beginCall();
    state.isStep = false;
    run(call.before);
    if (call.isObserved && !state.isStep)
      run(comeBetweenSteps);
    state.insideGate = call.gated && state.capture == nullptr && state.step == nullptr;
    if (state.insideGate)
      process_.recorder->gate().enter();
    run(call.behindGate);
  } else if (state.depth > 1) {
    --state.depth;
  } else if (std::exchange(state.depth, 0) == 1) {
    const bool wasForced = LaunchReplacer::forcedResult().has_value();
    const CUresult result = resultOf(data);
    const bool succeeded = result == CUDA_SUCCESS;
    if (const char *name = nullptr; !succeeded && !wasForced && isFault(result) &&
                                    process_.driver.cuGetErrorName(result, &name) == CUDA_SUCCESS)
      process_.recorder->report().fault(name);
    run(succeeded ? call.afterSuccess : call.afterFailure);
    if (!std::exchange(state.isLaunch, false) && call.gated)
      process_.watched.constantsMayHaveChanged();
    delete std::exchange(state.substitution, nullptr);
    if (state.insideGate)
      process_.recorder->gate().leave();
    const auto outcome = succeeded ? Recorder::Outcome::Submitted : Recorder::Outcome::Refused;
    if (state.capture != nullptr)
      process_.recorder->endCapture(std::unique_ptr<Capture>(std::exchange(state.capture, nullptr)),
                                    outcome);
    if (state.step != nullptr)
      std::unique_ptr<OpenStep>(std::exchange(state.step, nullptr))->end(outcome);
  }
}

void CuptiAdapter::onRuntimeLaunch(CUpti_CallbackId id, const CUpti_CallbackData &data) {
  const bool entering = data.callbackSite == CUPTI_API_ENTER;
  threadState().runtimeFunction = entering ? runtimeFunctionOf(id, data.functionParams) : nullptr;
  if (entering)
    process_.scopes.resolveActiveScopes();
}

void CuptiAdapter::onResource(CUpti_CallbackId id, const CUpti_ResourceData &data) {
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_CREATED) {
    process_.device.contextCreated(data.context);
    cupti_.expectSupportFor(process_.driver);
    return;
  }
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) {
    process_.recorder->allocations().removeOwnedBy(data.context);
    process_.kernels.contextDestroyed(data.context);
    process_.device.contextDestroyed(data.context);
    process_.textures.contextDestroyed(data.context);
    process_.scopes.forget();
    graphs_.contextDestroyed(data.context);
    replacer_.loader.contextDestroyed(data.context);
    return;
  }
  const auto &module = *static_cast<const CUpti_ModuleResourceData *>(data.resourceDescriptor);
  const ModuleRegistry::Key key{.context = data.context, .moduleId = module.moduleId};
  if (id == CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING) {
    process_.kernels.unloaded(key);
    process_.scopes.forget();
  } else if (module.pCubin != nullptr) {
    process_.kernels.loaded(key, {module.pCubin, module.cubinSize});
  }
}

} // namespace mneme::recorder::cuda
