/// \file
/// The parts of mneme._core. They only convert; python/mneme/_core.pyi is generated from them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <array>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace mneme::bindings {

namespace nb = nanobind;

using ReadableBytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using WritableBytes = nb::ndarray<std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

/// Facts about many buffers pass to and from Python as a table of numbers, with a row for each
/// buffer.
template <std::size_t Width> using Row = std::array<std::int64_t, Width>;
template <std::size_t Width>
using Table = nb::ndarray<const std::int64_t, nb::shape<-1, Width>, nb::c_contig, nb::device::cpu>;
template <std::size_t Width>
using NewTable = nb::ndarray<nb::numpy, std::int64_t, nb::shape<-1, Width>>;

template <std::size_t Width> std::span<const Row<Width>> rowsOf(const Table<Width> &table) {
  return {reinterpret_cast<const Row<Width> *>(table.data()), table.shape(0)};
}

template <std::size_t Width> NewTable<Width> toTable(std::vector<Row<Width>> rows) {
  using Rows = std::vector<Row<Width>>;
  auto *kept = new Rows(std::move(rows));
  const nb::capsule owner(kept, [](void *freed) noexcept { delete static_cast<Rows *>(freed); });
  return NewTable<Width>(kept->data(), {kept->size(), Width}, owner);
}

template <class... Numbers> Row<sizeof...(Numbers)> rowOf(Numbers... numbers) {
  return {static_cast<std::int64_t>(numbers)...};
}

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
void bindConflicts(nb::module_ &module);
void bindRuntime(nb::module_ &module);
void bindHostReplay(nb::module_ &module);

} // namespace mneme::bindings
