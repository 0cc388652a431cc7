/// \file
/// The host vendor: C++ functions launched over a grid on the CPU, which Mneme records and replays
/// as it does GPU kernels. It is not a CUDA emulator: threads run one after another, with no shared
/// memory and no barriers.
///
///     void scale(mneme::host::Index index, double *x, double a) { x[index.global()] *= a; }
///
///     double *x = mneme::host::allocate<double>(blocks * threads);
///     mneme::host::launch(scale, {blocks}, {threads}, x, 2.0);
///     mneme::host::release(x);
///
/// To be recorded, a kernel and the code that launches it must be in one shared library, since
/// replay loads a saved copy of that library.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace mneme::host {

struct Dim3 {
  /// Takes any integer type, so that `{blocks}` is no narrowing conversion.
  template <class Width = unsigned, class Height = unsigned, class Depth = unsigned,
            std::enable_if_t<std::is_integral_v<Width>, int> = 0>
  constexpr Dim3(Width width = 1, Height height = 1, Depth depth = 1)
      : x(static_cast<unsigned>(width)), y(static_cast<unsigned>(height)),
        z(static_cast<unsigned>(depth)) {}
  [[nodiscard]] constexpr std::size_t count() const { return std::size_t{x} * y * z; }

  unsigned x, y, z;
};

/// Which thread a call of the kernel stands for.
struct Index {
  Dim3 block;
  Dim3 thread;
  Dim3 gridSize;
  Dim3 blockSize;

  /// The thread's number among all of the launch, with x running fastest.
  [[nodiscard]] constexpr std::size_t global() const {
    return (linear(block, gridSize) * blockSize.count()) + linear(thread, blockSize);
  }
  /// The number of threads in the launch.
  [[nodiscard]] constexpr std::size_t count() const { return gridSize.count() * blockSize.count(); }

private:
  static constexpr std::size_t linear(Dim3 at, Dim3 size) {
    return (((std::size_t{at.z} * size.y) + at.y) * size.x) + at.x;
  }
};

namespace detail {

// Saved libraries are called through Invoker and Index, so neither may ever change.
using AnyKernel = void (*)();
using Invoker = void (*)(AnyKernel kernel, const Index &index, const void *const *arguments);

struct Launch {
  AnyKernel kernel;
  Invoker invoker;
  Dim3 grid;
  Dim3 block;
  const void *const *arguments;
  const std::size_t *argumentSizes;
  std::size_t argumentCount;
};

void *allocateBytes(std::size_t count, std::size_t elementSize);
void submit(const Launch &launch);

// Hidden, so that each library holds the invokers for its own kernels.
template <class... Parameters> struct __attribute__((visibility("hidden"))) Signature {
  template <std::size_t... Position>
  static void call(AnyKernel kernel, const Index &index,
                   [[maybe_unused]] const void *const *arguments,
                   std::index_sequence<Position...> /*positions*/) {
    reinterpret_cast<void (*)(Index, Parameters...)>(kernel)(
        index, *static_cast<const Parameters *>(arguments[Position])...);
  }
  static void invoke(AnyKernel kernel, const Index &index, const void *const *arguments) {
    call(kernel, index, arguments, std::index_sequence_for<Parameters...>{});
  }
};

template <class Element> struct Exactly {
  using Type = Element;
};

} // namespace detail

/// Zeroed memory that kernels can use and the recorder can see.
/// \throws std::bad_alloc
template <class Element> Element *allocate(std::size_t count) {
  static_assert(std::is_trivially_copyable_v<Element>,
                "Kernel memory is saved and restored as bytes");
  return static_cast<Element *>(detail::allocateBytes(count, sizeof(Element)));
}

/// Does nothing for null.
/// \throws std::invalid_argument if `pointer` is not a live result of allocate().
void release(const void *pointer);

/// Calls `kernel` once for each thread of the grid, and returns when all are done.
/// \throws std::invalid_argument if `kernel` is null or a dimension is 0.
template <class... Parameters>
void launch(void (*kernel)(Index, Parameters...), Dim3 grid, Dim3 block,
            typename detail::Exactly<Parameters>::Type... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...),
                "Kernel arguments are saved and restored as bytes, so pass plain values");
  const std::array<const void *, sizeof...(Parameters)> pointers{
      static_cast<const void *>(&arguments)...};
  // NOLINTNEXTLINE(bugprone-sizeof-expression): pointers are arguments too.
  const std::array<std::size_t, sizeof...(Parameters)> sizes{sizeof(Parameters)...};
  detail::submit({reinterpret_cast<detail::AnyKernel>(kernel),
                  detail::Signature<Parameters...>::invoke, grid, block, pointers.data(),
                  sizes.data(), sizes.size()});
}

} // namespace mneme::host
