#pragma once

#include "recorder/cuda/cupti/CuptiVersion.hpp"

#include <cupti.h>
#include <string>
#include <vector>

namespace mneme::recorder::cuda {

/// The process's one copy of libcupti, which stays loaded. Members throw std::runtime_error.
class Cupti {
public:
  /// \param candidates Paths to try, unless the application has loaded it. Those of CUDA 13 are
  /// left out under an older driver.
  Cupti(const std::vector<std::string> &candidates, int driverVersion);

  [[nodiscard]] const CuptiVersion &version() const { return version_; }
  [[nodiscard]] void *find(const char *function) const;
  void check(CUptiResult result) const;

  /// Takes CUPTI's only subscription.
  CUpti_SubscriberHandle subscribe(CUpti_CallbackFunc callback) const;

private:
  void *library_ = nullptr;
  CuptiVersion version_;
};

} // namespace mneme::recorder::cuda

#define MNEME_CUPTI(cupti, name) reinterpret_cast<decltype(&::name)>((cupti).find(#name))
#define MNEME_CUPTI_CALL(cupti, name, ...) (cupti).check(MNEME_CUPTI(cupti, name)(__VA_ARGS__))
