// Preloaded, this makes the driver look to Mneme like the one for CUDA $OLD_DRIVER_VERSION, such as
// 12040. A really older libcuda does not start on a newer kernel module. The recorded programs and
// NVIDIA's own libraries still see the whole driver.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <string_view>

namespace {

using GetProcAddress = int (*)(const char *, void **, int, std::uint64_t, int *);
constexpr int InvalidValue = 1;

GetProcAddress realGetProcAddress = nullptr;

int oldVersion() {
  static const char *const text = std::getenv("OLD_DRIVER_VERSION");
  return text == nullptr ? 0 : static_cast<int>(std::strtol(text, nullptr, 10));
}

int getVersion(int *version) {
  *version = oldVersion();
  return 0;
}

int getProcAddress(const char *name, void **function, int version, std::uint64_t flags, int *how) {
  *function = nullptr;
  if (version > oldVersion())
    return InvalidValue;
  const int result = realGetProcAddress(name, function, version, flags, how);
  if (std::strcmp(name, "cuDriverGetVersion") == 0)
    *function = reinterpret_cast<void *>(getVersion);
  if (std::strcmp(name, "cuGetProcAddress") == 0)
    *function = reinterpret_cast<void *>(getProcAddress);
  return result;
}

bool isMnemes(const void *caller) {
  Dl_info found{};
  if (::dladdr(caller, &found) == 0)
    return false;
  const std::string_view file = found.dli_fname;
  const auto has = [&](const char *part) { return file.find(part) != std::string_view::npos; };
  return has("libmneme_recorder") || has("/cuda/bindings/") || has("/_ctypes.");
}

} // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
extern "C" void *dlsym(void *library, const char *name) noexcept {
  static const auto real =
      reinterpret_cast<decltype(&dlsym)>(::dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34"));
  if (std::strncmp(name, "cu", 2) == 0 && isMnemes(__builtin_return_address(0))) {
    if (std::strcmp(name, "cuDriverGetVersion") == 0)
      return reinterpret_cast<void *>(getVersion);
    if (std::strcmp(name, "cuGetProcAddress_v2") == 0) {
      realGetProcAddress = reinterpret_cast<GetProcAddress>(real(library, name));
      return reinterpret_cast<void *>(getProcAddress);
    }
  }
  return real(library, name); // As a tail call, so that RTLD_NEXT still sees the real caller.
}
