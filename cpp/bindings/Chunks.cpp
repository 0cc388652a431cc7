#include "bindings/Bindings.hpp"
#include "snapshot/ProcessName.hpp"
#include "snapshot/chunks/ChunkTransfer.hpp"

#include <nanobind/stl/function.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>

namespace mneme::bindings {

void bindChunks(nb::module_ &module) {
  using namespace nb::literals;

  nb::class_<ChunkSet>(module, "ChunkSet")
      .def(nb::init<>())
      .def(
          "add_snapshot",
          [](ChunkSet &self, const nb::bytes &path) {
            withFileErrors([&] { self.merge(chunksOf(toString(path))); });
          },
          "path"_a)
      .def_prop_ro("size", bytesIn);
  module.def(
      "copy_chunks",
      [](const ChunkSet &chunks, const nb::bytes &source, const nb::bytes &destination,
         const Progress &progress) {
        withFileErrors(
            [&] { copyChunks(chunks, toString(source), toString(destination), progress); });
      },
      "chunks"_a, "source"_a, "destination"_a, "progress"_a);
  module.def(
      "collect_chunks",
      [](const ChunkSet &needed, const nb::bytes &directory, const std::set<std::string> &packs,
         double toleratedWaste, const Progress &progress) {
        withFileErrors(
            [&] { collectChunks(needed, toString(directory), packs, toleratedWaste, progress); });
      },
      "needed"_a, "directory"_a, "packs"_a, "tolerated_waste"_a, "progress"_a);
  module.def(
      "sync_chunks",
      [](const nb::bytes &directory) { withFileErrors([&] { syncChunks(toString(directory)); }); },
      "directory"_a);
  module.def("process_name", processName);
}

} // namespace mneme::bindings
