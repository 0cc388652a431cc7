#pragma once

#include "recorder/Kernel.hpp"
#include "recorder/cuda/Driver.hpp"
#include "recorder/cuda/ScopeMatcher.hpp"

#include <span>

namespace mneme::recorder::cuda {

/// The parameters of any of the driver's launch calls.
struct LaunchCall {
  CUfunction handle = nullptr; ///< Usually a CUkernel.
  LaunchShape shape{};
  CUstream stream = nullptr;
  void **parameters = nullptr;
  void **extra = nullptr;
  std::span<const CUlaunchAttribute> attributes;
  bool cooperative = false;
};

/// What a handle stands for in one context.
struct ResolvedKernel {
  Kernel *kernel;
  CUfunction function;
  CUmodule module;
};

/// Reads a launch's details from the driver. It lives within one callback, as do its arguments.
class CudaLaunch final : public Launch {
public:
  CudaLaunch(const Driver &driver, CUcontext context, const LaunchCall &call,
             ResolvedKernel resolved, ScopeMatcher &scopes, const void *runtimeFunction)
      : driver_(&driver), context_(context), call_(&call), resolved_(resolved), scopes_(&scopes),
        runtimeFunction_(runtimeFunction) {}

  [[nodiscard]] LaunchShape shape() const override { return call_->shape; }
  [[nodiscard]] bool isKernelOf(const runtime::Scope &scope) const override;
  [[nodiscard]] std::vector<std::string> arguments() const override;
  [[nodiscard]] std::vector<GlobalVariable> globals() const override;
  [[nodiscard]] Json details() const override;

private:
  void expectStreamInContext() const;

  const Driver *driver_;
  CUcontext context_;
  const LaunchCall *call_;
  ResolvedKernel resolved_;
  ScopeMatcher *scopes_;
  const void *runtimeFunction_;
};

} // namespace mneme::recorder::cuda
