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
  for (CUpti_CallbackId id = CUPTI_DRIVER_TRACE_CBID_SIZE; id < FarBeyond; ++id)
    if (const char *name = nullptr;
        nameOf(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) == CUPTI_SUCCESS && name != nullptr)
      adapter.considerNewerCall(id, name);
}

void warnOfOldDriver(Report &report) {
  constexpr int Oldest = 13000;
  if (const int version = Driver::version(); version < Oldest)
    report.problem("the NVIDIA driver is for CUDA " + std::to_string(version / 1000) + "." +
                   std::to_string(version % 1000 / 10) + ", which is too old; " + InstallDriver);
}

void watch(Recorder &recorder) {
  const Cupti cupti(recorder.config().cuptiLibraries);
  warnOfOldDriver(recorder.report());
  const Driver driver = Driver::load();
  CUpti_SubscriberHandle subscriber = cupti.subscribe(forward);
  if (recorder.config().survey) {
    surveyKernelTimes(cupti, recorder);
    return;
  }
  auto adapter = std::make_unique<CuptiAdapter>(recorder, driver);
  tellOfNewerCalls(cupti, *adapter);
  const auto enableCallback = MNEME_CUPTI(cupti, cuptiEnableCallback);
  for (const auto &[domain, id] : adapter->callbacks()) {
    const CUptiResult result = enableCallback(1, subscriber, domain, id);
    if (result != CUPTI_ERROR_INVALID_PARAMETER) // A call that is newer than this CUPTI.
      cupti.check(result);
  }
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
    recorder.report().problem(std::string("CUDA kernels cannot be recorded: ") + error.what());
  }
}

} // namespace mneme::recorder::cuda
