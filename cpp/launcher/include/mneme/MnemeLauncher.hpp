/// \file
/// Mneme adds this to a launcher's source, with a function that passes the launcher to enter().
/// No program needs to include it.
#pragma once

#include <cstddef>
#include <cstdio>
#include <tuple>
#include <type_traits>

// NOLINTBEGIN(readability-identifier-naming): these are CUDA's and cuBLAS's names.
struct CUstream_st;
struct cublasContext;
// NOLINTEND(readability-identifier-naming)

namespace mneme::launcher {

struct Call {
  const void *const *arguments;
  CUstream_st *stream;
};

template <class Type> using Plain = std::remove_cv_t<std::remove_reference_t<Type>>;

template <class Type>
constexpr bool IsSupplied =
    std::is_same_v<Type, CUstream_st *> || std::is_same_v<Type, cublasContext *>;

/// Its size is 0 if it takes no argument.
template <class Type, std::size_t Size> struct Parameter {
  static_assert(std::is_trivially_copyable_v<Type>,
                "a launcher can take only what a kernel can, a stream, and a cuBLAS handle");

  static Type from(Call &call) {
    if constexpr (std::is_same_v<Type, CUstream_st *>) {
      return call.stream;
    } else if constexpr (IsSupplied<Type>) {
      static Type handle = nullptr;
      if (handle == nullptr)
        cublasCreate_v2(&handle);
      cublasSetStream_v2(handle, call.stream);
      return handle;
    } else {
      return *static_cast<const Type *>(*call.arguments++);
    }
  }
};

/// A result that is an enumeration, as cudaError_t is, says that the launcher has failed unless it
/// is 0. So does an error of the CUDA runtime that it leaves behind.
template <class Result> const char *failureOf([[maybe_unused]] const Result &result) {
  static thread_local char text[200]; // NOLINT(modernize-avoid-c-arrays)
#ifdef CUDART_VERSION
  const cudaError_t left = cudaGetLastError();
  if (left != cudaSuccess) {
    std::snprintf(text, sizeof text, "got %s", cudaGetErrorName(left));
    return text;
  }
#endif
  if constexpr (std::is_enum_v<Result>) {
    std::snprintf(text, sizeof text, "returned the status %ld", static_cast<long>(result));
    return static_cast<long>(result) != 0 ? text : nullptr;
  }
  return nullptr;
}

/// python/mneme/planning/launcher_plan.py reads the parameters from the symbol of `call`.
template <class... Parameters> struct Signature {
  template <class Function> static const char *call(Function function, Call given) {
    // Braces evaluate in order.
    std::tuple<decltype(Parameters::from(given))...> values{Parameters::from(given)...};
    const auto run = [&] {
      return std::apply([&](auto &...each) { return function(each...); }, values);
    };
    if constexpr (std::is_void_v<decltype(run())>)
      return run(), failureOf(0);
    else
      return failureOf(run());
  }
};

/// Returns how the launcher has failed, or null.
template <class Result, class... Types>
const char *enter(Result (*function)(Types...), const void *const *arguments, void *stream) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): pointers are parameters too.
  using Own = Signature<Parameter<Plain<Types>, IsSupplied<Plain<Types>> ? 0 : sizeof(Types)>...>;
  // The pointer keeps the function whole, and so keeps its symbol.
  auto *volatile call = &Own::template call<decltype(function)>;
  return call(function, {arguments, static_cast<CUstream_st *>(stream)});
}

} // namespace mneme::launcher
