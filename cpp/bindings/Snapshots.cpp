#include "bindings/Bindings.hpp"
#include "mneme/MnemeCompare.hpp"
#include "mneme/MnemeSnapshotFormat.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

namespace mneme::bindings {
namespace {

using namespace nb::literals;

void bindMetadata(nb::module_ &module) {
  nb::class_<Metadata>(module, "Metadata")
      .def(
          "__init__",
          [](Metadata *self, std::uint8_t builtin, double threshold, std::uint8_t kind,
             std::uint8_t norm, const nb::bytes &tag) {
            new (self) Metadata{.builtin = BuiltinDType{builtin},
                                .threshold = threshold,
                                .threshold_kind = ThresholdKind{kind},
                                .norm = Norm{norm},
                                .tag = toString(tag)};
          },
          "builtin"_a, "threshold"_a, "threshold_kind"_a, "norm"_a, "tag"_a)
      .def_prop_ro("builtin", [](const Metadata &self) { return static_cast<int>(self.builtin); })
      .def_ro("threshold", &Metadata::threshold)
      .def_prop_ro("threshold_kind",
                   [](const Metadata &self) { return static_cast<int>(self.threshold_kind); })
      .def_prop_ro("norm", [](const Metadata &self) { return static_cast<int>(self.norm); })
      .def_prop_ro("tag", [](const Metadata &self) { return toBytes(self.tag.value_or("")); });
}

template <class Entry> nb::class_<Entry> bindEntry(nb::module_ &module, const char *name) {
  return nb::class_<Entry>(module, name)
      .def_prop_ro("address", [](const Entry &self) { return toInteger(self.address); })
      .def_prop_ro("size", [](const Entry &self) { return self.contents->size(); })
      .def(
          "read_into",
          [](const Entry &self, std::uint64_t offset, const WritableBytes &destination) {
            const nb::gil_scoped_release unlocked;
            self.contents->read(offset, destination.data(), destination.size());
          },
          "offset"_a, "destination"_a.noconvert());
}

void bindFiles(nb::module_ &module) {
  bindEntry<Global>(module, "Global").def_prop_ro("name", [](const Global &self) {
    return toBytes(self.name);
  });
  bindEntry<Blob>(module, "Blob")
      .def_ro("reserved_size", &Blob::reservedSize)
      .def_ro("metadata", &Blob::metadata);
  nb::class_<Snapshot>(module, "Snapshot")
      .def_ro("globals", &Snapshot::globals)
      .def_ro("blobs", &Snapshot::blobs)
      .def_prop_ro("args",
                   [](const Snapshot &self) {
                     std::vector<nb::bytes> arguments;
                     arguments.reserve(self.args.size());
                     for (const std::string &argument : self.args)
                       arguments.push_back(toBytes(argument));
                     return arguments;
                   })
      .def_prop_ro("is_diff", [](const Snapshot &self) { return self.kind == SnapshotKind::Diff; })
      .def_ro("version", &Snapshot::version);

  module.def(
      "read_snapshot",
      [](const nb::bytes &path, const Snapshot *base) {
        try {
          return readSnapshot(toString(path), base);
        } catch (const SnapshotError &error) {
          PyErr_SetObject(PyExc_ValueError, toBytes(error.what()).ptr());
          throw nb::python_error();
        }
      },
      "path"_a, "base"_a.none(), "Raises ValueError, whose argument is the message as bytes.");
}

void bindComparison(nb::module_ &module) {
  nb::class_<WorstElement>(module, "WorstElement")
      .def_ro("offset", &WorstElement::offset)
      .def_ro("expected", &WorstElement::expected)
      .def_ro("actual", &WorstElement::actual);
  nb::class_<Difference>(module, "Difference")
      .def_ro("passed", &Difference::passed)
      .def_ro("error", &Difference::error)
      .def_ro("bad_count", &Difference::badCount)
      .def_ro("first_bad_offset", &Difference::firstBadOffset)
      .def_ro("worst", &Difference::worst);
  module.def(
      "compare_bytes",
      [](const ReadableBytes &expected, const ReadableBytes &actual, const Metadata &rule) {
        if (expected.size() != actual.size())
          throw nb::value_error("the two arrays differ in size");
        const nb::gil_scoped_release unlocked;
        return compareBytes(expected.data(), actual.data(), expected.size(), rule);
      },
      "expected"_a, "actual"_a, "rule"_a);
}

} // namespace

void bindSnapshots(nb::module_ &module) {
  bindMetadata(module);
  bindFiles(module);
  bindComparison(module);
}

} // namespace mneme::bindings
