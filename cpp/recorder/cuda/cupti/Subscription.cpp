#include "recorder/cuda/cupti/Subscription.hpp"

#include "recorder/cuda/cupti/CuptiAdapter.hpp"
#include "recorder/cuda/cupti/KernelTimes.hpp"

#include <pthread.h>

namespace mneme::recorder::cuda {
namespace {

/// Null in a forked child, which cannot use its parent's CUDA state and must not wait at its gate.
std::atomic<CuptiAdapter *> activeAdapter{nullptr};

void CUPTIAPI forward(void * /*userData*/, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                      const void *data) {
  if (CuptiAdapter *adapter = activeAdapter)
    adapter->handle(domain, id, data);
}

void tellOfNewerCalls(const Cupti &cupti, CuptiAdapter &adapter) {
  constexpr CUpti_CallbackId FarBeyond = 2 * CUPTI_DRIVER_TRACE_CBID_SIZE;
  const auto nameOf = MNEME_CUPTI(cupti, cuptiGetCallbackName);
  for (CUpti_CallbackId id = 1; id < FarBeyond; ++id)
    if (const char *name = nullptr;
        nameOf(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) == CUPTI_SUCCESS && name != nullptr)
      adapter.considerNewerCall(id, name);
}

/// Returns the calls that can change memory, and that the driver has and this CUPTI does not show.
std::string enableCallbacks(const Cupti &cupti, CUpti_SubscriberHandle subscriber,
                            const CuptiAdapter &adapter) {
  const auto enable = MNEME_CUPTI(cupti, cuptiEnableCallback);
  std::string unseen;
  for (const CuptiAdapter::CallbackId callback : adapter.callbacks()) {
    const CUptiResult result = enable(1, subscriber, callback.domain, callback.id);
    if (result != CUPTI_ERROR_INVALID_PARAMETER)
      cupti.check(result);
    else if (const std::string name = adapter.nameIfGated(callback);
             !name.ends_with("_ptsz") && Driver::exports(name))
      unseen += (unseen.empty() ? "" : ", ") + name;
  }
  return unseen;
}

void watch(Recorder &recorder) {
  const Driver driver = Driver::load();
  const Cupti cupti(recorder.config().cuptiLibraries, driver.version);
  CUpti_SubscriberHandle subscriber = cupti.subscribe(forward);
  if (recorder.config().survey || recorder.config().timesKernels)
    surveyKernelTimes(cupti, recorder);
  if (recorder.config().survey && recorder.config().timesKernels)
    return;
  auto adapter = std::make_unique<CuptiAdapter>(recorder, driver, cupti.version());
  tellOfNewerCalls(cupti, *adapter);
  const std::string unseen = enableCallbacks(cupti, subscriber, *adapter);
  if (!unseen.empty() && cupti.version().release < driver.version &&
      !recorder.config().isReplacing() && !recorder.config().survey)
    recorder.report().warn(
        cupti.version().complain("is too old to show " + unseen +
                                 ", so a record may be wrong if another thread makes such "
                                 "a call during its capture"));
  ::pthread_atfork(nullptr, nullptr, [] { activeAdapter = nullptr; });
  activeAdapter = adapter.release();
}

} // namespace

void subscribe(Recorder &recorder) {
  static std::atomic<bool> hasTried{false};
  try {
    if (!hasTried.exchange(true))
      watch(recorder);
  } catch (const std::exception &error) {
    recorder.report().problem(std::string("CUDA kernels cannot be ") +
                              (recorder.config().isReplacing() ? "replaced: " : "recorded: ") +
                              error.what());
  }
}

} // namespace mneme::recorder::cuda
