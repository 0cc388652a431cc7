#include "recorder/cuda/cupti/Cupti.hpp"

#include <array>
#include <dlfcn.h>
#include <stdexcept>

namespace mneme::recorder::cuda {
namespace {

constexpr const char *InstallCupti = "install it with `pip install nvidia-cuda-cupti`";
constexpr std::array Sonames{"libcupti.so.13", "libcupti.so.12"};

} // namespace

Cupti::Cupti(const std::vector<std::string> &candidates) {
  // Two copies in one process would fight over the driver.
  for (const char *name : Sonames)
    if (library_ == nullptr)
      library_ = ::dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  for (const std::string &path : candidates)
    if (library_ == nullptr)
      library_ = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library_ == nullptr)
    throw std::runtime_error(std::string("CUPTI was not found; ") + InstallCupti);
}

void *Cupti::find(const char *function) const {
  return findFunction(library_, function, InstallCupti);
}

void Cupti::check(CUptiResult result) const {
  if (result == CUPTI_SUCCESS)
    return;
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
    throw std::runtime_error("another tool already uses CUPTI, which serves only one; turn the "
                             "profiler off while recording");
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
