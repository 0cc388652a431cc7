#include "recorder/cuda/calls/Ordering.hpp"

#include <algorithm>

namespace mneme::recorder::cuda {
namespace {

bool startsWithAny(std::string_view name, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](auto each) { return name.starts_with(each); });
}

/// Libraries set a kernel's attributes before each launch. That matters only to its held launches.
bool configuresOtherKernel(const DriverCall::Site &site) {
  if (site.id == CUPTI_DRIVER_TRACE_CBID_cuFuncSetAttribute)
    return !site.holder->holds(site.parameters<cuFuncSetAttribute_params>().hfunc);
  return site.id == CUPTI_DRIVER_TRACE_CBID_cuKernelSetAttribute &&
         !site.holder->holds(site.parameters<cuKernelSetAttribute_params>().kernel);
}

} // namespace

bool isQuiet(std::string_view name) {
  return name.find("Get") != std::string_view::npos ||
         startsWithAny(name, {"cuCtxPopCurrent", "cuCtxPushCurrent", "cuCtxSetCurrent",
                              "cuEventCreate",   "cuEventDestroy",   "cuEventElapsedTime",
                              "cuEventQuery",    "cuLibraryLoad",    "cuMemAddressReserve",
                              "cuMemAlloc",      "cuMemCreate",      "cuMemHostAlloc",
                              "cuMemMap",        "cuMemSetAccess",   "cuModuleLoad",
                              "cuOccupancy",     "cuStreamCreate",   "cuStreamIsCapturing",
                              "cuTensorMap",     "cuThreadExchange"});
}

void comeBetweenSteps(const DriverCall::Site &site) {
  Recorder &recorder = *site.process->recorder;
  const char *name = site.data->functionName != nullptr ? site.data->functionName : "the driver";
  if (recorder.config().survey) {
    recorder.survey().chains.endAll();
  } else if (Sequences *sequences = recorder.sequences()) {
    sequences->noteCall(name, startsWithAny(name, {"cuMemcpy", "cuMemset", "cuLaunch",
                                                   "cuStreamWrite", "cuStreamBatch"}));
  } else {
    site.process->capturedFrees.close();
    if (site.holder->isBusy() && !configuresOtherKernel(site))
      site.holder->interrupt(name);
  }
}

bool takeTransfer(const DriverCall::Site &site, const Transfer &transfer, CUstream stream) {
  Recorder &recorder = *site.process->recorder;
  if (!recorder.followsOrder() || !liesOnDevice(transfer, recorder.allocations()) ||
      site.process->isCapturing(stream))
    return false;
  threadState().isStep = true;
  if (Sequences *sequences = recorder.sequences()) {
    const PlainWork work = transfer.asWork();
    threadState().step =
        sequences->begin(Step(transfer, work), siteOfStep(*site.process, stream)).release();
  }
  return recorder.config().isReplacing() && site.holder->take(transfer, stream);
}

void noteCaptured(const DriverCall::Site &site, CUstream stream) {
  Process &process = *site.process;
  if (!process.recorder->replacements().chains().empty() && process.isCapturing(stream))
    process.capturedFrees.opened(process.driver, stream);
}

} // namespace mneme::recorder::cuda
