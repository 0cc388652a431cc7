#include "runtime/RecorderLink.hpp"

#include "runtime/Terminal.hpp"

#include <cstdlib>
#include <dlfcn.h>

std::uint32_t mnemeRuntimeVersion() { return mneme::runtime::LinkVersion; }

namespace mneme::runtime {
namespace {

RecorderHooks *loadRecorder() {
  const char *path = std::getenv("MNEME_RECORDER_LIBRARY");
  if (path == nullptr)
    return nullptr;
  // Lazy binding lets a recorder of another release get as far as its version check.
  void *library = ::dlopen(path, RTLD_LAZY | RTLD_LOCAL);
  void *entry = library != nullptr ? ::dlsym(library, "mnemeRecorderHooks") : nullptr;
  if (entry == nullptr) {
    warnOnTerminal("cannot load the recorder", ::dlerror());
    return nullptr;
  }
  return reinterpret_cast<decltype(&mnemeRecorderHooks)>(entry)();
}

} // namespace

RecorderHooks *recorderHooks() {
  static RecorderHooks *const hooks = loadRecorder();
  return hooks;
}

} // namespace mneme::runtime
