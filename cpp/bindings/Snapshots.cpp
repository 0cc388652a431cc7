#include "bindings/Bindings.hpp"
#include "mneme/MnemeSnapshotFormat.hpp"
#include "snapshot/chunks/ChunkedContents.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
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

auto toPairs(const std::vector<ByteRange> &ranges) {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> pairs;
  pairs.reserve(ranges.size());
  for (const auto [offset, size] : ranges)
    pairs.emplace_back(offset, size);
  return pairs;
}

template <class Entry> nb::class_<Entry> bindEntry(nb::module_ &module, const char *name) {
  return nb::class_<Entry>(module, name)
      .def_prop_ro("address", [](const Entry &self) { return toInteger(self.address); })
      .def_prop_ro("size", [](const Entry &self) { return self.contents->size(); })
      .def(
          "read_into",
          [](const Entry &self, std::uint64_t offset, const WritableBytes &destination) {
            withFileErrors([&] {
              const nb::gil_scoped_release unlocked;
              self.contents->read(offset, destination.data(), destination.size());
            });
          },
          "offset"_a, "destination"_a.noconvert())
      .def(
          "changes_from",
          [](const Entry &self, const Entry &before) {
            return toPairs(possibleChanges(*before.contents, *self.contents));
          },
          "before"_a)
      .def("non_zeros",
           [](const Entry &self) { return toPairs(possibleNonZeros(*self.contents)); });
}

void bindFiles(nb::module_ &module) {
  bindEntry<Global>(module, "Global").def_prop_ro("name", [](const Global &self) {
    return toBytes(self.name);
  });
  bindEntry<Blob>(module, "Blob")
      .def_ro("reserved_size", &Blob::reservedSize)
      .def_ro("metadata", &Blob::metadata)
      .def_prop_ro("kind", [](const Blob &self) {
        return self.kind ? std::optional(mneme::toString(*self.kind)) : std::nullopt;
      });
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
        return withFileErrors([&] { return readSnapshot(toString(path), base); });
      },
      "path"_a, "base"_a.none());
}

} // namespace

void bindSnapshots(nb::module_ &module) {
  bindMetadata(module);
  bindFiles(module);
}

} // namespace mneme::bindings
