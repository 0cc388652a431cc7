/// \file
/// The parts of mneme._core. They only convert; python/mneme/_core.pyi gives their types.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace mneme::bindings {

namespace nb = nanobind;

using ReadableBytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using WritableBytes = nb::ndarray<std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// Names, tags and paths cross as bytes, since none of them need be UTF-8.
inline nb::bytes toBytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }
inline std::string toString(const nb::bytes &bytes) { return {bytes.c_str(), bytes.size()}; }

/// Raises what `action` says about a file as a ValueError, whose argument is the message as bytes.
template <class Action> auto withFileErrors(const Action &action) {
  try {
    return action();
  } catch (const std::runtime_error &error) {
    PyErr_SetObject(PyExc_ValueError, toBytes(error.what()).ptr());
    throw nb::python_error();
  }
}

void bindSnapshots(nb::module_ &module);
void bindChunks(nb::module_ &module);
void bindCode(nb::module_ &module);
void bindComparison(nb::module_ &module);
void bindRuntime(nb::module_ &module);
void bindHostReplay(nb::module_ &module);

} // namespace mneme::bindings
