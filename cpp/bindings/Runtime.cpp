#include "binary/NamePattern.hpp"
#include "bindings/Bindings.hpp"
#include "mneme/MnemeAnnotation.hpp"
#include "mneme/MnemeRecordScope.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace mneme::bindings {

void bindRuntime(nb::module_ &module) {
  using namespace nb::literals;

  module.def("open_scope", detail::openScope, "enabled"_a, "all_threads"_a);
  module.def("close_scope", detail::closeScope, "token"_a);
  module.def(
      "add_annotation",
      [](std::uintptr_t address, std::size_t size, const Metadata &metadata) {
        return detail::addAnnotation(reinterpret_cast<const void *>(address), &size, metadata);
      },
      "address"_a, "size"_a, "metadata"_a);
  module.def("remove_annotation", detail::removeAnnotation, "token"_a);

  module.def(
      "describe_dlpack",
      [](const nb::ndarray<nb::ro> &array) {
        return std::tuple(reinterpret_cast<std::uintptr_t>(array.data()), array.dtype().code,
                          array.dtype().bits,
                          std::vector(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                          std::vector(array.stride_ptr(), array.stride_ptr() + array.ndim()));
      },
      "array"_a.noconvert(), "The address, type code, bits, shape, and strides in elements.");

  nb::class_<NamePattern>(module, "NamePattern")
      .def(nb::init<std::string>(), "text"_a)
      .def("matches", &NamePattern::matches, "name"_a);
}

} // namespace mneme::bindings
