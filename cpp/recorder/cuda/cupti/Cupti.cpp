#include "recorder/cuda/cupti/Cupti.hpp"

#include <array>
#include <dlfcn.h>
#include <stdexcept>

namespace mneme::recorder::cuda {
namespace {

constexpr const char *Soname13 = "libcupti.so.13";
constexpr std::array Sonames{Soname13, "libcupti.so.12"};

} // namespace

Cupti::Cupti(const std::vector<std::string> &candidates, int driverVersion) {
  // Two copies in one process would fight over the driver.
  for (const char *name : Sonames)
    if (library_ == nullptr)
      library_ = ::dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  version_.isProgramsOwn = library_ != nullptr;
  const bool needsCuda12 = driverVersion < CUDA_VERSION;
  for (const std::string &path : candidates)
    if (library_ == nullptr && !(needsCuda12 && path.ends_with(Soname13)))
      library_ = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library_ == nullptr)
    throw std::runtime_error("CUPTI for CUDA " + std::to_string(driverVersion / 1000) +
                             " was not found; install " +
                             (needsCuda12 ? "the extra `mneme-gpu[cuda12]`"
                                          : "it with `pip install nvidia-cuda-cupti`"));
  std::uint32_t number = 0;
  MNEME_CUPTI_CALL(*this, cuptiGetVersion, &number);
  version_.release = CuptiVersion::releaseOf(number);
}

void *Cupti::find(const char *function) const {
  return findFunction(library_, function, version_.complain("is too old").c_str());
}

void Cupti::check(CUptiResult result) const {
  if (result == CUPTI_SUCCESS)
    return;
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
    throw std::runtime_error("another tool already uses CUPTI, which serves only one; turn the "
                             "profiler off while recording");
  if (result == CUPTI_ERROR_INVALID_DEVICE)
    throw std::runtime_error(version_.complain("does not support this GPU"));
  const char *name = "an unknown error";
  MNEME_CUPTI(*this, cuptiGetResultString)(result, &name);
  throw std::runtime_error(std::string("CUPTI returned ") + name);
}

CUpti_SubscriberHandle Cupti::subscribe(CUpti_CallbackFunc callback) const {
  CUpti_SubscriberHandle subscriber = nullptr;
  if (::dlsym(library_, "cuptiSubscribe_v2") != nullptr) {
    // CUPTI gives this name to the tools that it turns away.
    CUpti_SubscriberParams parameters{.structSize = CUpti_SubscriberParams_STRUCT_SIZE,
                                      .subscriberName = "mneme record",
                                      .oldSubscriberName = nullptr,
                                      .oldSubscriberSize = 0};
    MNEME_CUPTI_CALL(*this, cuptiSubscribe_v2, &subscriber, callback, nullptr, &parameters);
  } else {
    MNEME_CUPTI_CALL(*this, cuptiSubscribe, &subscriber, callback, nullptr);
  }
  return subscriber;
}

} // namespace mneme::recorder::cuda
