/// \file
/// Attaches a verification rule to device memory. Each recorded launch keeps the annotations that
/// it saw. Outside `mneme record` an annotation has no effect.
///
/// Every form throws std::invalid_argument for a negative or NaN threshold, recorded or not, so
/// that a program behaves the same either way. A pointer that lies in no allocation gets a
/// warning. Freeing the memory ends the annotation.
#pragma once

#include "mneme/MnemeMetadata.hpp"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's names.
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace mneme {
namespace detail {

/// Metadata without standard library types, so that the application may use any standard library.
struct AnnotationRequest {
  const void *pointer;
  const std::size_t *bytes; ///< Null: as far as the pointer implies.
  BuiltinDType builtin;
  double threshold;
  ThresholdKind thresholdKind;
  Norm norm;
  const char *tag;
  std::size_t tagLength;
};

/// Returns an id for removeAnnotation, or 0 if nothing was annotated.
std::uint64_t addAnnotation(const AnnotationRequest &request);
/// Removes what later annotations have left of this one.
void removeAnnotation(std::uint64_t id) noexcept;

inline std::uint64_t addAnnotation(const void *pointer, const std::size_t *bytes,
                                   const Metadata &metadata) {
  return addAnnotation(
      {pointer, bytes, metadata.builtin, metadata.threshold, metadata.threshold_kind, metadata.norm,
       metadata.tag ? metadata.tag->data() : "", metadata.tag ? metadata.tag->size() : 0});
}

/// Plain char counts as raw storage, not as a number.
template <class T> constexpr std::optional<BuiltinDType> deduceDType() {
  using D = BuiltinDType;
  if constexpr (std::is_same_v<T, float>) {
    return D::F32;
  } else if constexpr (std::is_same_v<T, double>) {
    return D::F64;
  } else if constexpr (std::is_same_v<T, __half>) {
    return D::F16;
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return D::BF16;
  } else if constexpr (std::is_same_v<T, __nv_fp8_e4m3>) {
    return D::F8E4M3;
  } else if constexpr (std::is_same_v<T, __nv_fp8_e5m2>) {
    return D::F8E5M2;
  } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, char>) {
    for (const D type : {D::U8, D::U16, D::U32, D::U64})
      if (elementSize(type) == sizeof(T)) // Each signed type follows its unsigned twin.
        return static_cast<D>(static_cast<int>(type) + (std::is_signed_v<T> ? 1 : 0));
    return std::nullopt;
  } else {
    return std::nullopt;
  }
}

} // namespace detail

/// Annotates the allocation that starts at `pointer`. A pointer into an allocation covers up to
/// the next annotation, or to the allocation's end.
inline void annotate(const void *pointer, const Metadata &metadata) {
  detail::addAnnotation(pointer, nullptr, metadata);
}

/// The same, with `builtin` deduced from T. Where T is no number type, `metadata.builtin` stands.
template <class T> void annotate(T *pointer, Metadata metadata = {}) {
  metadata.builtin = detail::deduceDType<std::remove_cv_t<T>>().value_or(metadata.builtin);
  detail::addAnnotation(const_cast<const std::remove_cv_t<T> *>(pointer), nullptr, metadata);
}

/// Annotates `bytes` bytes of an allocation, such as one buffer of a pool. Where two annotations
/// overlap, the later one wins. The type is not deduced: set `metadata.builtin`.
inline void annotate(const void *pointer, std::size_t bytes, const Metadata &metadata) {
  detail::addAnnotation(pointer, &bytes, metadata);
}

} // namespace mneme
