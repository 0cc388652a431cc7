#include "launcher/Launcher.hpp"

#include "launcher/PlainCall.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <fstream>
#include <link.h>
#include <stdexcept>
#include <sys/mman.h>
#include <unistd.h>

namespace mneme {
namespace {

struct CallInProgress {
  bool isActive;
  sigjmp_buf start;
  std::array<char, 400> deed;
};
thread_local CallInProgress inProgress{};

[[noreturn]] void onExit(int status) {
  std::array<char, 32> deed{};
  std::snprintf(deed.data(), deed.size(), "called exit(%d)", status);
  Launcher::cutShort(deed.data());
  std::exit(status);
}

[[noreturn]] void onAbort() {
  Launcher::cutShort("called abort()");
  std::abort();
}

[[noreturn]] void onAssertion(const char *condition, const char *file, unsigned line) {
  std::array<char, 400> deed{};
  const char *slash = std::strrchr(file, '/');
  std::snprintf(deed.data(), deed.size(), "failed the assertion `%.200s` at %.100s:%u", condition,
                slash != nullptr ? slash + 1 : file, line);
  Launcher::cutShort(deed.data());
  std::abort();
}

/// The loader would take a name that it has seen for the library that it has loaded then.
std::uint64_t loadCopy(std::string_view image, const std::string &directory, int flags) {
  static std::atomic<unsigned> copies{0};
  std::string path = directory + "/launcher." + std::to_string(copies++) + ".XXXXXX";
  const int descriptor = ::mkstemp(path.data());
  if (descriptor < 0)
    throw std::runtime_error("cannot write in " + directory + ": " + std::strerror(errno));
  ::close(descriptor);
  const bool isWritten = (std::ofstream(path, std::ios::binary) << image << std::flush).good();
  void *handle = isWritten ? ::dlopen(path.c_str(), flags) : nullptr;
  ::unlink(path.c_str());
  if (!isWritten)
    throw std::runtime_error("cannot write a copy of it in " + directory);
  link_map *map = nullptr;
  if (handle == nullptr || ::dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void *>(&map)) != 0) {
    const std::string error = ::dlerror();
    throw std::runtime_error(error.starts_with(path) ? error.substr(path.size() + 2) : error);
  }
  return map->l_addr;
}

} // namespace

Launcher::Launcher(std::string image, const std::string &directory, std::string_view symbol,
                   std::string parameters)
    : code_(std::move(image)), parameters_(std::move(parameters)) {
  const auto found = std::ranges::find(code_.symbols(), symbol, &Symbol::name);
  if (found == code_.symbols().end() || !found->isFunction)
    throw std::runtime_error("its library does not define " + std::string(symbol));
  // Every symbol is bound now, since one that is missing later would end the process. A library
  // that Mneme has not linked must be kept from using the program's kernels of the same names.
  bias_ = loadCopy(code_.bytes(), directory,
                   RTLD_NOW | RTLD_LOCAL | (parameters_.empty() ? 0 : RTLD_DEEPBIND));
  function_ = reinterpret_cast<void (*)()>(bias_ + found->value);
  for (const char *name : {"exit", "_exit", "_Exit", "quick_exit"})
    redirect(name, reinterpret_cast<void (*)()>(onExit));
  redirect("abort", onAbort);
  redirect("__assert_fail", reinterpret_cast<void (*)()>(onAssertion));
}

void Launcher::cutShort(const char *deed) {
  if (!inProgress.isActive)
    return;
  std::strncpy(inProgress.deed.data(), deed, inProgress.deed.size() - 1);
  siglongjmp(inProgress.start, 1);
}

std::optional<Launcher::Failure> Launcher::call(const void *const *arguments, void *stream) const {
  if (sigsetjmp(inProgress.start, 0) != 0) {
    inProgress.isActive = false;
    return Failure{.deed = inProgress.deed.data(), .wasCutShort = true};
  }
  std::optional<Failure> failure;
  try {
    using Entry = const char *(*)(const void *const *, void *);
    inProgress.isActive = true;
    if (!parameters_.empty())
      callPlain(function_, parameters_ == "v" ? "" : parameters_, arguments, stream);
    else if (const char *deed = reinterpret_cast<Entry>(function_)(arguments, stream))
      failure = {.deed = deed};
  } catch (const std::exception &error) {
    failure = {.deed = std::string("threw an exception: ") + error.what()};
  } catch (...) {
    failure = {.deed = "threw an exception"};
  }
  inProgress.isActive = false;
  return failure;
}

} // namespace mneme
