#include "recorder/cuda/Subscription.hpp"

#include "recorder/cuda/CuptiAdapter.hpp"

#include <cupti.h>
#include <dlfcn.h>
#include <pthread.h>

namespace mneme::recorder::cuda {
namespace {

constexpr const char *InstallCupti = "install it with `pip install nvidia-cuda-cupti`";

/// Null in a forked child, which cannot use its parent's CUDA state and must not wait at its gate.
std::atomic<CuptiAdapter *> activeAdapter{nullptr};

void CUPTIAPI forward(void * /*userData*/, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                      const void *data) {
  if (CuptiAdapter *adapter = activeAdapter)
    adapter->handle(domain, id, data);
}

void *loadCupti(const std::vector<std::string> &candidates) {
  // Two copies in one process would fight over the driver.
  for (const char *name : {"libcupti.so.13", "libcupti.so.12"})
    if (void *library = ::dlopen(name, RTLD_LAZY | RTLD_NOLOAD))
      return library;
  for (const std::string &path : candidates)
    if (void *library = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL))
      return library;
  throw std::runtime_error(std::string("CUPTI was not found; ") + InstallCupti);
}

#define MNEME_CUPTI_FUNCTION(library, name)                                                        \
  reinterpret_cast<decltype(&::name)>(findFunction(library, #name, InstallCupti))

void watch(Recorder &recorder) {
  void *cupti = loadCupti(recorder.config().cuptiLibraries);
  const auto enableCallback = MNEME_CUPTI_FUNCTION(cupti, cuptiEnableCallback);
  const auto check = [cupti](CUptiResult result) {
    if (result == CUPTI_SUCCESS)
      return;
    if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
      throw std::runtime_error("another tool already uses CUPTI, which serves only one; turn the "
                               "profiler off while recording");
    const char *name = "an unknown error";
    MNEME_CUPTI_FUNCTION(cupti, cuptiGetResultString)(result, &name);
    throw std::runtime_error(std::string("CUPTI returned ") + name);
  };

  auto adapter = std::make_unique<CuptiAdapter>(recorder, Driver::load());
  CUpti_SubscriberHandle subscriber = nullptr;
  check(MNEME_CUPTI_FUNCTION(cupti, cuptiSubscribe)(&subscriber, forward, nullptr));
  for (const auto &[domain, id] : adapter->callbacks()) {
    const CUptiResult result = enableCallback(1, subscriber, domain, id);
    if (result != CUPTI_ERROR_INVALID_PARAMETER) // A call that is newer than this CUPTI.
      check(result);
  }
  ::pthread_atfork(nullptr, nullptr, [] { activeAdapter = nullptr; });
  activeAdapter = adapter.release();
}

} // namespace

void subscribe(Recorder &recorder) {
  try {
    if (activeAdapter == nullptr)
      watch(recorder);
  } catch (const std::exception &error) {
    recorder.report().problem(std::string("CUDA kernels cannot be recorded: ") + error.what());
  }
}

} // namespace mneme::recorder::cuda
