#include "recorder/cuda/ScopeMatcher.hpp"

#include <dlfcn.h>

namespace mneme::recorder::cuda {
namespace {

/// Empty for a pointer that is a handle, not code. Unset if the file has been stripped.
std::optional<std::string> symbolAt(const void *function) {
  Dl_info info{};
  if (::dladdr(function, &info) != 0 && info.dli_saddr == function)
    return info.dli_sname;
  const auto object = LoadedObject::containing(function);
  if (!object)
    return "";
  std::string name(readMappedFile(function)->functionAt(object->offsetOf(function)));
  return name.empty() ? std::nullopt : std::optional(std::move(name));
}

} // namespace

void ScopeMatcher::resolveActiveScopes() {
  for (const runtime::Scope &scope : runtime::activeScopes()) {
    std::unique_lock lock(mutex_);
    if (scope.resolver == nullptr || handles_.contains(scope.kernel))
      continue;
    lock.unlock();
    const void *handle = scope.resolver(scope.kernel);
    lock.lock();
    if (handle != nullptr)
      handles_[scope.kernel] = handle;
  }
}

void ScopeMatcher::forget() {
  const std::scoped_lock lock(mutex_);
  handles_.clear();
  names_.clear();
}

std::string ScopeMatcher::nameOf(const void *function) {
  std::unique_lock lock(mutex_);
  auto known = names_.find(function);
  if (known == names_.end()) {
    lock.unlock(); // The loader's lock must not be taken inside ours.
    std::optional<std::string> name = symbolAt(function);
    // Demangled, because host and device spell anonymous namespaces differently.
    if (name)
      name = demangle(*name);
    lock.lock();
    known = names_.emplace(function, std::move(name)).first;
  }
  if (const std::optional<std::string> &name = known->second)
    return *name;
  throw std::runtime_error("a record_scope names a function that cannot be identified; compile "
                           "the scope with nvcc, or do not strip the program");
}

bool ScopeMatcher::matches(const runtime::Scope &scope, const LaunchedKernel &launched) {
  if (scope.kernel == launched.runtimeFunction || scope.kernel == launched.handle)
    return true;
  if (launched.runtimeFunction != nullptr) {
    if (launched.runtimeFunction != launched.handle)
      return false;
    const std::scoped_lock lock(mutex_);
    if (const auto resolved = handles_.find(scope.kernel); resolved != handles_.end())
      return resolved->second == launched.handle;
  }
  return nameOf(scope.kernel) == *launched.demangledName;
}

} // namespace mneme::recorder::cuda
