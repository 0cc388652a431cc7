/// \file
/// Lets the application say which launches `mneme record --filter-mode scoped` may record.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace mneme {
namespace detail {

/// Gives the driver's handle for a kernel's function address, or null.
using KernelResolver = const void *(*)(const void *function);

#if defined(__CUDACC__) && defined(CUDART_VERSION) && CUDART_VERSION >= 13000
// From CUDA 13 on, <<<>>> launches by handle, and only the copy of the CUDA runtime that is linked
// into the application knows which function a handle stands for. The recorder calls this during a
// launch. It leaves the application's last error as it found it.
static inline const void *resolveKernel(const void *function) {
  cudaKernel_t handle = nullptr;
  if (cudaPeekAtLastError() != cudaSuccess)
    return nullptr;
  if (cudaGetKernel(&handle, function) == cudaSuccess)
    return handle;
  (void)cudaGetLastError();
  return nullptr;
}
static constexpr KernelResolver LocalResolver = resolveKernel;
#else
static constexpr KernelResolver LocalResolver = nullptr;
#endif

std::uint64_t openScope(bool enabled, bool allThreads);
std::uint64_t openKernelScope(const void *kernel, KernelResolver resolver, bool enabled);
void closeScope(std::uint64_t id) noexcept;

} // namespace detail

/// While it lives, decides whether the launches that this thread submits are eligible for
/// recording. The innermost scope that matches a launch decides. It never synchronises the GPU,
/// and has no effect outside scoped mode.
///
///     mneme::record_scope all(step == 5);
///     mneme::record_scope one(solve<double>, step == 5);
class record_scope {
public:
  /// Matches every kernel.
  explicit record_scope(bool enabled = true) : id_(detail::openScope(enabled, false)) {}

  /// Matches one kernel, by its function address. An overloaded name needs a cast.
  /// \throws std::invalid_argument if `kernel` is null.
  template <class Kernel>
  explicit record_scope(Kernel *kernel, bool enabled = true,
                        detail::KernelResolver resolver = detail::LocalResolver)
      : id_(detail::openKernelScope(reinterpret_cast<const void *>(kernel), resolver, enabled)) {}

  /// A template, so that a literal 0 still means false.
  /// \throws std::invalid_argument
  template <class Null, std::enable_if_t<std::is_null_pointer_v<Null>, int> = 0>
  explicit record_scope(Null kernel, bool enabled = true)
      : id_(detail::openKernelScope(kernel, nullptr, enabled)) {}

  record_scope(const record_scope &) = delete;
  record_scope &operator=(const record_scope &) = delete;
  ~record_scope() { detail::closeScope(id_); }

private:
  std::uint64_t id_;
};

} // namespace mneme
