// Driver calls that launch kernels or other work.
#include "recorder/cuda/CudaLaunch.hpp"
#include "recorder/cuda/calls/DriverCallRows.hpp"
#include "recorder/cuda/calls/Ordering.hpp"
#include "recorder/cuda/replace/StandIn.hpp"

namespace mneme::recorder::cuda {
namespace {

/// The driver refuses a launch with no blocks, and the call's exit then gets that result.
template <class Parameters> void voidLaunch(const Parameters &from, CUresult result) {
  threadState().substitution = new Substitution(from.f, from.kernelParams, 0);
  threadState().substitution->applyToCall(const_cast<Parameters &>(from));
  LaunchReplacer::forcedResult() = result;
}

template <class Parameters>
void planStandIn(Process &process, const Replaced &replaced, const CudaLaunch &launch,
                 const Parameters &from) {
  threadState().standIn =
      new std::function<void()>([&process, &from, replaced, call = launch.call(),
                                 context = launch.context(), resolved = launch.resolved()] {
        const CudaLaunch original(process, context, call, resolved);
        const Ending ending = standIn(process, replaced, original, original.asOriginal());
        if (ending != Ending::Declined)
          voidLaunch(from, ending == Ending::Done ? CUDA_SUCCESS : CUDA_ERROR_LAUNCH_FAILED);
      });
}

void standingIn(const Site & /*site*/) {
  if (const std::unique_ptr<std::function<void()>> planned{
          std::exchange(threadState().standIn, nullptr)})
    (*planned)();
}

/// Gives the driver the launch's replacement, if one fits. Says whether to capture the launch.
template <class Parameters>
std::optional<Sample> replace(const Site &site, const CudaLaunch &launch, const Parameters &from) {
  Replaced replaced = site.replacer->decide(launch);
  if (replaced.isReplaced())
    site.replacer->getReady(replaced, launch);
  if (replaced.standsIn()) {
    planStandIn(*site.process, replaced, launch, from);
  } else if (replaced.isReplaced()) {
    threadState().substitution =
        new Substitution(*replaced.decision.chosen, *replaced.loaded, launch, launch.asOriginal());
    threadState().substitution->applyToCall(const_cast<Parameters &>(from));
  }
  return site.process->recorder->replacements().count(replaced.decision);
}

void launchingTrial(const Site &site) {
  if (Substitution *trial = LaunchReplacer::trial())
    trial->applyToCall(
        const_cast<cuLaunchKernel_params &>(site.parameters<cuLaunchKernel_params>()));
}

template <class Parameters> void begin(const Site &site, LaunchCall call, const Parameters &from) {
  Process &process = *site.process;
  threadState().isLaunch = true;
  if (from.f == nullptr)
    return;
  call.handle = from.f;
  call.parameters = from.kernelParams;
  if constexpr (requires { from.extra; })
    call.extra = from.extra;
  try {
    process.kernels.launching(call.handle);
    if (process.isCapturing(call.stream)) // Nothing runs, and GraphReplacer replaces the node.
      return;
    const ResolvedKernel resolved = process.kernels.resolve(call.handle, site.data->context);
    const CudaLaunch launch(process, site.data->context, call, resolved,
                            threadState().runtimeFunction);
    threadState().isStep = true;
    if (site.holder->take(launch)) {
      voidLaunch(from, CUDA_SUCCESS);
      return;
    }
    if (Sequences *sequences = process.recorder->sequences()) {
      threadState().step =
          sequences->begin(Step(*resolved.kernel, launch), siteOfStep(process, call.stream))
              .release();
      return;
    }
    if (process.recorder->config().survey) {
      const char *obstacle = process.device.obstacle();
      process.recorder->survey().hold(
          site.data->correlationId,
          process.recorder->countInSurvey(*resolved.kernel, launch, identityOf(call.stream),
                                          obstacle != nullptr ? obstacle : ""));
      return;
    }
    const std::optional<Sample> sample =
        resolved.kernel->candidates ? replace(site, launch, from) : std::nullopt;
    threadState().capture =
        process.recorder->beginCapture(*resolved.kernel, launch, process.device, sample).release();
    if (threadState().capture != nullptr)
      process.device.startTiming(call.stream);
  } catch (const std::exception &error) {
    threadState().isStep = false;
    process.drop(call.handle, error.what());
  }
}

template <class Dimensions> LaunchCall launchOf(const Site &site, const Dimensions &from) {
  return LaunchCall::shapedLike(from, site.streamOf(from.hStream));
}

void launch(const Site &site) {
  const auto &from = site.parameters<cuLaunchKernel_params>();
  begin(site, launchOf(site, from), from);
}

void launchCooperative(const Site &site) {
  const auto &from = site.parameters<cuLaunchCooperativeKernel_params>();
  LaunchCall call = launchOf(site, from);
  call.cooperative = true;
  begin(site, call, from);
}

void launchEx(const Site &site) {
  const auto &from = site.parameters<cuLaunchKernelEx_params>();
  if (from.config == nullptr)
    return;
  LaunchCall call = launchOf(site, *from.config);
  if (from.config->attrs != nullptr)
    call.attributes = {from.config->attrs, from.config->numAttrs};
  begin(site, call, from);
}

template <class Parameters> void launched(const Site &site) {
  if (threadState().capture != nullptr)
    site.process->device.stopTiming();
  // A launch into a capturing stream loads the kernel's module itself.
  if (!site.process->device.streamCaptures.areSeen())
    return;
  const auto &from = site.parameters<Parameters>();
  site.process->kernels.attributeLoadTo(from.f);
  if constexpr (requires { from.config; })
    noteCaptured(site, site.streamOf(from.config->hStream));
  else
    noteCaptured(site, site.streamOf(from.hStream));
}

constexpr const char *Deprecated = "launches through deprecated driver calls are not supported";

/// Every such call has the function as its first parameter.
void launchedByDeprecatedCall(const Site &site) {
  site.process->drop(site.parameters<CUfunction>(), Deprecated);
}

void launchedOnSeveralDevices(const Site &site) {
  const auto &from = site.parameters<cuLaunchCooperativeKernelMultiDevice_params>();
  for (const CUDA_LAUNCH_PARAMS &each : std::span(from.launchParamsList, from.numDevices))
    site.process->drop(each.function, Deprecated);
}

// clang-format off
constexpr auto LaunchRows = std::to_array<DriverCall>({
  MNEME_PTSZ(cuLaunchKernel, Gated, launch, launched<cuLaunchKernel_params>, nullptr, launchingTrial,
             standingIn)
  MNEME_PTSZ(cuLaunchKernelEx, Gated, launchEx, launched<cuLaunchKernelEx_params>, nullptr, nullptr,
             standingIn)
  MNEME_PTSZ(cuLaunchCooperativeKernel, Gated, launchCooperative,
             launched<cuLaunchCooperativeKernel_params>, nullptr, nullptr, standingIn)
  MNEME_ROW(cuLaunch, Gated, nullptr, launchedByDeprecatedCall)
  MNEME_ROW(cuLaunchGrid, Gated, nullptr, launchedByDeprecatedCall)
  MNEME_ROW(cuLaunchGridAsync, Gated, nullptr, launchedByDeprecatedCall)
  MNEME_ROW(cuLaunchCooperativeKernelMultiDevice, Gated, nullptr, launchedOnSeveralDevices)

  // Work that a capture would have to wait for, and that may wait for the application.
  MNEME_PTSZ(cuLaunchHostFunc, Gated)
  MNEME_PTSZ(cuStreamAddCallback, Gated)
  MNEME_PTSZ(cuStreamWaitValue32, Gated) MNEME_PTSZ(cuStreamWaitValue32_v2, Gated)
  MNEME_PTSZ(cuStreamWaitValue64, Gated) MNEME_PTSZ(cuStreamWaitValue64_v2, Gated)
  MNEME_PTSZ(cuWaitExternalSemaphoresAsync, Gated)
});
// clang-format on

} // namespace

std::span<const DriverCall> launchCalls() { return LaunchRows; }

} // namespace mneme::recorder::cuda
