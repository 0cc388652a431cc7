#include "bindings/Bindings.hpp"
#include "mneme/MnemeSnapshotFormat.hpp"
#include "snapshot/Flipped.hpp"
#include "snapshot/Trimmed.hpp"
#include "snapshot/chunks/ChunkedContents.hpp"

#include <bit>
#include <map>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>
#include <utility>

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

/// A snapshot's entries are its blobs and then its globals, numbered through.
const Contents &entryOf(const Snapshot &snapshot, std::size_t number) {
  const std::size_t blobs = snapshot.blobs.size();
  return *(number < blobs ? snapshot.blobs[number].contents
                          : snapshot.globals.at(number - blobs).contents);
}

auto entriesOf(const Snapshot &snapshot) {
  using Key = std::tuple<BuiltinDType, std::uint64_t, ThresholdKind, Norm, std::string>;
  std::map<Key, std::size_t> numbers;
  std::vector<Metadata> rules;
  const auto numberOf = [&](const Metadata &rule) {
    const auto [found, isNew] =
        numbers.try_emplace({rule.builtin, std::bit_cast<std::uint64_t>(rule.threshold),
                             rule.threshold_kind, rule.norm, rule.tag.value_or("")},
                            rules.size());
    if (isNew)
      rules.push_back(rule);
    return found->second;
  };
  const std::size_t exact = numberOf({});
  std::vector<Row<3>> rows;
  rows.reserve(snapshot.blobs.size() + snapshot.globals.size());
  for (const Blob &blob : snapshot.blobs)
    rows.push_back(rowOf(blob.address, blob.contents->size(), numberOf(blob.metadata)));
  for (const Global &global : snapshot.globals)
    rows.push_back(rowOf(global.address, global.contents->size(), exact));
  return std::pair(toTable(std::move(rows)), rules);
}

/// A row for each range that `find` gives for an entry's number: that number, its offset and size.
template <class Find> NewTable<3> rangesOf(const Snapshot &snapshot, const Find &find) {
  std::vector<Row<3>> rows;
  for (std::size_t number = 0; number < snapshot.blobs.size() + snapshot.globals.size(); ++number)
    for (const auto [offset, size] : find(number))
      rows.push_back(rowOf(number, offset, size));
  return toTable(std::move(rows));
}

NewTable<3> nonZerosOf(const Snapshot &snapshot) {
  return rangesOf(snapshot,
                  [&](std::size_t number) { return possibleNonZeros(entryOf(snapshot, number)); });
}

NewTable<3> changesFrom(const Snapshot &after, const Snapshot &before,
                        const Table<1> &counterparts) {
  if (counterparts.size() != after.blobs.size() + after.globals.size())
    throw nb::value_error("each entry must have a counterpart");
  return rangesOf(after, [&](std::size_t number) {
    return possibleChanges(entryOf(before, counterparts(number, 0)), entryOf(after, number));
  });
}

void gather(const Snapshot &snapshot, const Table<4> &pieces, const WritableBytes &destination) {
  withFileErrors([&] {
    const nb::gil_scoped_release unlocked;
    for (const auto &[entry, offset, size, place] : rowsOf<4>(pieces)) {
      if (place < 0 || size < 0 || std::cmp_greater(place + size, destination.size()))
        throw std::out_of_range("a piece does not fit its destination");
      entryOf(snapshot, entry).read(offset, destination.data() + place, size);
    }
  });
}

void writeFlipped(Snapshot epilogue, const Snapshot &prologue, const Table<3> &pieces,
                  const ReadableBytes &bytes, const nb::bytes &path) {
  std::map<std::size_t, Flips> byEntry;
  std::string_view rest(reinterpret_cast<const char *>(bytes.data()), bytes.size());
  for (const auto &[entry, offset, size] : rowsOf<3>(pieces)) {
    byEntry[entry][offset] = rest.substr(0, size);
    rest = rest.substr(size);
  }
  const std::size_t blobs = epilogue.blobs.size();
  for (auto &[entry, flips] : byEntry) {
    ContentsPtr &contents = entry < blobs ? epilogue.blobs[entry].contents
                                          : epilogue.globals.at(entry - blobs).contents;
    contents = flipped(contents, std::move(flips));
  }
  epilogue.manifest = nullptr;
  withFileErrors([&] {
    OutputFile file(toString(path));
    writeEpilogue(epilogue, prologue, EpilogueFormat::Diff, file);
    file.finish();
  });
}

void writeTrimmed(const Snapshot &prologue, const Snapshot &epilogue, const Table<2> &kept,
                  const Table<2> &blank, const nb::bytes &prologuePath,
                  const nb::bytes &epiloguePath) {
  const auto spansOf = [](const Table<2> &table) {
    std::vector<AddressSpan> spans;
    for (const auto &[begin, end] : rowsOf<2>(table))
      spans.push_back({static_cast<std::uint64_t>(begin), static_cast<std::uint64_t>(end)});
    return spans;
  };
  withFileErrors([&] {
    OutputFile first(toString(prologuePath));
    writePrologue(trimmed(prologue, prologue, spansOf(kept), spansOf(blank)), first);
    first.finish();
    OutputFile second(toString(epiloguePath));
    writeEpilogue(
        trimmed(epilogue, prologue, spansOf(kept), {}), readSnapshot(first.path()),
        epilogue.kind == SnapshotKind::Diff ? EpilogueFormat::Diff : EpilogueFormat::Bytes, second);
    second.finish();
  });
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
          "offset"_a, "destination"_a.noconvert());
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
      .def_ro("version", &Snapshot::version)
      .def("entries", entriesOf,
           "The address, size and rule's number of each blob and then each global; and the rules.")
      .def("non_zeros", nonZerosOf)
      .def("changes_from", changesFrom, "before"_a, "counterparts"_a)
      .def("write_flipped", writeFlipped, "prologue"_a, "pieces"_a, "flips"_a, "path"_a,
           "Writes an epilogue with bits flipped. A piece is an entry's number, an offset and "
           "a size.")
      .def("write_trimmed", writeTrimmed, "epilogue"_a, "kept"_a, "blank"_a, "prologue_path"_a,
           "epilogue_path"_a, "Writes a prologue and its epilogue as snapshot/Trimmed.hpp says.")
      .def("gather", gather, "pieces"_a, "destination"_a.noconvert(),
           "A piece is an entry's number, an offset in it, a size and a place in the destination.");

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
