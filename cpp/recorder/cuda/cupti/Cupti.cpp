#include "recorder/cuda/cupti/Cupti.hpp"

#include "recorder/Imports.hpp"

#include <dlfcn.h>

namespace mneme::recorder::cuda {
namespace {

constexpr const char *InstallCupti = "install it with `pip install nvidia-cuda-cupti`";
constexpr std::array Sonames{"libcupti.so.13", "libcupti.so.12"};

/// CUPTI tells its subscriber nothing of other callers. So their imports of a function lead here,
/// where the user is told, and on to CUPTI.
template <const char *const *Message, class Function> struct Notice;

template <const char *const *Message, class... Arguments>
struct Notice<Message, CUptiResult(Arguments...)> {
  static inline CUptiResult (*original)(Arguments...) = nullptr;
  static inline Report *report = nullptr;

  static CUptiResult call(Arguments... arguments) {
    report->problem(*Message);
    return original(arguments...);
  }

  static void install(void *library, const char *name, Report &to) {
    original = reinterpret_cast<decltype(original)>(::dlsym(library, name));
    report = &to;
    for (const char *soname : Sonames)
      if (original != nullptr && ::dlopen(soname, RTLD_LAZY | RTLD_NOLOAD) == library)
        redirectImports(soname, name, reinterpret_cast<void *>(call));
  }
};

constexpr const char *SecondUser =
    "the program starts a profiler, but CUPTI serves only one tool and Mneme is using it, so the "
    "profiler gets no GPU data; profile and record in separate runs";
constexpr const char *ShutDown =
    "a profiler in the program shut CUPTI down, so later launches are not seen; turn it off while "
    "recording";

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

CUpti_SubscriberHandle Cupti::subscribe(CUpti_CallbackFunc callback, Report &report) const {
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
  Notice<&SecondUser, decltype(cuptiSubscribe)>::install(library_, "cuptiSubscribe", report);
  Notice<&SecondUser, decltype(cuptiSubscribe_v2)>::install(library_, "cuptiSubscribe_v2", report);
  Notice<&ShutDown, decltype(cuptiFinalize)>::install(library_, "cuptiFinalize", report);
  return subscriber;
}

} // namespace mneme::recorder::cuda
