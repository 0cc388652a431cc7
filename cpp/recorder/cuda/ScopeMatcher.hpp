#pragma once

#include "recorder/LoadedObject.hpp"
#include "runtime/RecorderLink.hpp"

#include <map>
#include <mutex>

namespace mneme::recorder::cuda {

/// What a launch tells about the kernel that it runs.
struct LaunchedKernel {
  const void *handle; ///< The driver's CUkernel or CUfunction.
  /// What the runtime API was given, if it was used: the host function or, from the <<<>>> of
  /// CUDA 13, the handle again.
  const void *runtimeFunction;
  const std::string *demangledName;
};

/// Decides whether a scope's host function is the kernel of a launch. Any thread may use it.
///
/// Where the launch shows only a handle, the scope's resolver supplies the function's handle. A
/// scope has none that works if another compiler built it, or another library holds the kernel;
/// then the function's symbol is compared with the kernel's name.
class ScopeMatcher {
public:
  /// Call it from a runtime API callback. Resolvers call that API, which is not safe further in.
  void resolveActiveScopes();
  /// Handles may be reused once a module is unloaded.
  void forget();
  /// \throws std::runtime_error if the function has neither a handle nor a symbol.
  bool matches(const runtime::Scope &scope, const LaunchedKernel &launched);

private:
  std::string nameOf(const void *function);

  std::mutex mutex_;
  std::map<const void *, const void *> handles_;
  std::map<const void *, std::optional<std::string>> names_;
};

} // namespace mneme::recorder::cuda
