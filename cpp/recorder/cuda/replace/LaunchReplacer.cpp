#include "recorder/cuda/replace/LaunchReplacer.hpp"

#include "recorder/cuda/DeviceCode.hpp"

#include <algorithm>

namespace mneme::recorder::cuda {
namespace {

thread_local Substitution *trialSubstitution = nullptr;

bool isDefault(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

} // namespace

Substitution *LaunchReplacer::trial() { return trialSubstitution; }

// CUPTI does not promise that a callback may change a launch, so this tries it. The trial launch
// has no kernel, no shape and no arguments, and succeeds only if the callback can supply all three.
bool LaunchReplacer::canSubstitute() const try {
  const Driver &driver = process_->driver;
  const RelaxedCaptureMode relaxed(driver);
  CUfunction delay = nullptr;
  MNEME_CUDA_CALL(driver, cuModuleGetFunction, &delay, loadOwnKernels(driver), "mnemeDelay");
  KernelResolver::beginCall();
  CUstream stream = nullptr;
  MNEME_CUDA_CALL(driver, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  std::uint64_t nanoseconds = 0;
  void *argument = &nanoseconds;
  Substitution substitution(delay, &argument, 1);
  trialSubstitution = &substitution;
  const CUresult result =
      driver.cuLaunchKernel(nullptr, 0, 0, 0, 0, 0, 0, 0, stream, nullptr, nullptr);
  trialSubstitution = nullptr;
  driver.cuStreamDestroy(stream);
  return result == CUDA_SUCCESS;
} catch (const std::exception &error) {
  process_->recorder->report().problem(error.what());
  return false;
}

std::optional<CUresult> &LaunchReplacer::forcedResult() {
  thread_local std::optional<CUresult> result;
  return result;
}

// Nor does it promise that a callback may change a result.
bool LaunchReplacer::canForceResult() const {
  forcedResult() = CUDA_SUCCESS;
  const CUresult result = process_->driver.cuLaunchKernel(nullptr, 0, 0, 0, 0, 0, 0, 0,
                                                          CU_STREAM_PER_THREAD, nullptr, nullptr);
  forcedResult().reset();
  return result == CUDA_SUCCESS;
}

Replaced LaunchReplacer::decide(const CudaLaunch &launch) noexcept {
  Candidates *candidates = launch.resolved().kernel->candidates.get();
  if (candidates == nullptr)
    return {};
  try {
    const Decision decision = candidates->decide(launch, launch.grouping());
    return decision.chosen != nullptr ? load(decision, launch, launch)
                                      : Replaced{.decision = decision};
  } catch (const std::exception &error) {
    return {.decision = candidates->leftAlone(error.what())};
  }
}

Replaced LaunchReplacer::load(const Decision &decision, const CudaLaunch &launch,
                              const Launch &owner) noexcept {
  Replaced replaced{.decision = decision};
  try {
    replaced.loaded = &loader.load(decision, launch, owner);
    if (replaced.loaded->failures != nullptr) {
      replaced.decision.chosen = nullptr;
      replaced.decision.counter = replaced.loaded->failures;
    }
  } catch (const std::exception &error) {
    replaced.decision.leaveAlone(error.what());
  }
  return replaced;
}

const char *LaunchReplacer::whyNotStandIn(bool isVoided) {
  if (substitution_ == Support::Unknown)
    substitution_ = canSubstitute() ? Support::Works : Support::Fails;
  if (isVoided && forcing_ == Support::Unknown)
    forcing_ = canForceResult() ? Support::Works : Support::Fails;
  if (substitution_ == Support::Fails || (isVoided && forcing_ == Support::Fails))
    return "this driver does not let Mneme stand in for a launch";
  return nullptr;
}

const char *LaunchReplacer::obstacleTo(const CudaLaunch &launch, const Replaced &replaced) {
  if (const char *refusal = whyNotStandIn(replaced.standsIn()))
    return refusal;
  if (replaced.standsIn() && std::ranges::any_of(launch.call().attributes, recordsEvent))
    return "the launch records an event, which a launcher or a kernel with scratch would not";
  CUstream stream = launch.call().stream;
  // The program's handle may serve every context, but ours belongs to one.
  if (!isDefault(stream))
    expectStreamIn(launch.context(), *process_, stream);
  if (const void *only = nullptr;
      replaced.decision.chosen->hasState && !replaced.decision.chosen->isLauncher &&
      !replaced.loaded->stream.compare_exchange_strong(only, identityOf(stream)) &&
      only != identityOf(stream))
    return "the replacement has globals of its own, so it runs in only one stream";
  return nullptr;
}

void LaunchReplacer::copyConstants(const LoadedCase &loaded, CUstream stream) const {
  if (loaded.constants.empty())
    return;
  const RelaxedCaptureMode relaxed(process_->driver);
  for (const auto &[own, programs, size] : loaded.constants)
    MNEME_CUDA_CALL(process_->driver, cuMemcpyAsync, own, programs, size, stream);
}

void LaunchReplacer::getReady(Replaced &replaced, const CudaLaunch &launch) noexcept {
  try {
    if (const char *obstacle = obstacleTo(launch, replaced))
      replaced.decision.leaveAlone(obstacle);
    else
      copyConstants(*replaced.loaded, launch.call().stream);
  } catch (const std::exception &error) {
    replaced.decision.leaveAlone(error.what());
  }
}

} // namespace mneme::recorder::cuda
