#include "binary/CodeImage.hpp"
#include "bindings/Bindings.hpp"

#include <algorithm>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace mneme::bindings {

void bindCode(nb::module_ &module) {
  using namespace nb::literals;

  module.def(
      "demangle", [](const nb::bytes &symbol) { return toBytes(demangle(toString(symbol))); },
      "symbol"_a);
  nb::class_<CodeImage>(module, "CodeImage")
      .def(
          "__init__",
          [](CodeImage *self, const nb::bytes &image) { new (self) CodeImage(toString(image)); },
          "image"_a)
      .def(
          "section",
          [](const CodeImage &self, const nb::bytes &name) {
            return toBytes(self.section(toString(name)));
          },
          "name"_a)
      .def(
          "digest_of_code",
          [](const CodeImage &self, const nb::bytes &kernel) {
            return self.digestOfCode(toString(kernel));
          },
          "kernel"_a)
      .def(
          "imports",
          [](const CodeImage &self, const nb::bytes &name) {
            return std::ranges::count(self.imports(), toString(name), &Symbol::name) != 0;
          },
          "function"_a)
      .def(
          "symbols",
          [](const CodeImage &self) {
            std::vector<std::tuple<nb::bytes, nb::bytes, std::uint64_t, std::uint64_t, bool>> rows;
            for (const Symbol &each : self.symbols())
              rows.emplace_back(toBytes(each.name), toBytes(each.section), each.value, each.size,
                                each.isFunction);
            return rows;
          },
          "The name, section, value and size of each, and whether it is a function.");
}

} // namespace mneme::bindings
