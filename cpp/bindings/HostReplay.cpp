#include "replay/HostReplay.hpp"
#include "bindings/Bindings.hpp"
#include "replay/AccessWatch.hpp"
#include "replay/Breakpoints.hpp"
#include "replay/HostLibrary.hpp"

#include <cstring>
#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace mneme::bindings {

namespace {

std::vector<std::string> copiesOf(const std::vector<nb::bytes> &arguments) {
  std::vector<std::string> copies;
  copies.reserve(arguments.size());
  for (const nb::bytes &argument : arguments)
    copies.push_back(toString(argument));
  return copies;
}

void bindLauncher(nb::module_ &module) {
  using namespace nb::literals;
  nb::class_<Launcher>(module, "Launcher")
      .def(
          "__init__",
          [](Launcher *self, const nb::bytes &image, const nb::bytes &directory,
             const nb::bytes &symbol, const nb::bytes &parameters) {
            withFileErrors([&] {
              replay::adopt(*new (self) Launcher(toString(image), toString(directory),
                                                 toString(symbol), toString(parameters)));
            });
          },
          "image"_a, "directory"_a, "symbol"_a, "parameters"_a)
      .def_prop_ro("bias", &Launcher::bias)
      .def(
          "call",
          [](const Launcher &self, const std::vector<nb::bytes> &arguments, bool isGuarded,
             unsigned order, std::uint64_t stackPattern) {
            const std::vector<std::string> copies = copiesOf(arguments);
            replay::LauncherCall made;
            {
              const nb::gil_scoped_release unlocked;
              made = replay::callLauncher(
                  self, copies, {isGuarded, static_cast<replay::HostOrder>(order), stackPattern});
            }
            return std::tuple(made.nanoseconds, toBytes(made.failure), made.keptBytes);
          },
          "arguments"_a, "is_guarded"_a = false, "order"_a = 0, "stack_pattern"_a = 0,
          "Its nanoseconds, how it has failed, and the bytes that it has kept.");
}

} // namespace

void bindHostReplay(nb::module_ &module) {
  using namespace nb::literals;
  bindLauncher(module);
  using Triple = std::array<unsigned, 3>;

  module.def(
      "host_map",
      [](const Table<2> &extents) -> std::optional<std::int64_t> {
        for (const auto &[start, stop] : rowsOf<2>(extents))
          if (!replay::mapAt(static_cast<DeviceAddress>(start), stop - start))
            return start;
        return std::nullopt;
      },
      "extents"_a, "Stops at an extent that is taken, and returns its start.");
  module.def(
      "host_unmap",
      [](const Table<2> &extents) {
        for (const auto &[start, stop] : rowsOf<2>(extents))
          replay::unmap(static_cast<DeviceAddress>(start), stop - start);
      },
      "extents"_a);
  module.def(
      "host_write",
      [](std::uintptr_t address, const ReadableBytes &source) {
        const nb::gil_scoped_release unlocked;
        std::memcpy(reinterpret_cast<void *>(address), source.data(), source.size());
      },
      "address"_a, "source"_a);
  module.def(
      "host_read",
      [](std::uintptr_t address, const WritableBytes &destination) {
        std::memcpy(destination.data(), reinterpret_cast<void *>(address), destination.size());
      },
      "address"_a, "destination"_a.noconvert());
  module.def("host_reads_after_writing", replay::readsAfterWriting, "address"_a, "size"_a,
             "launch"_a);
  module.def(
      "host_used_pages",
      [](const Table<2> &mapped, const replay::WatchedLaunch &launch, bool withReads) {
        return toTable(replay::usedPages(rowsOf<2>(mapped), launch, withReads));
      },
      "mapped"_a, "launch"_a, "with_reads"_a);
  module.def(
      "host_first_read_in",
      [](const Table<2> &pages, const replay::WatchedLaunch &launch) {
        return replay::firstReadIn(rowsOf<2>(pages), launch);
      },
      "pages"_a, "launch"_a);
  module.def(
      "host_first_access_in",
      [](const Table<2> &gaps, const replay::WatchedLaunch &launch) {
        const auto [address, isWrite] = replay::firstAccessIn(rowsOf<2>(gaps), launch);
        return std::pair(address, isWrite);
      },
      "gaps"_a, "launch"_a, "The address or 0, and whether it is written.");
  module.def("host_reached_among", replay::reachedAmong, "addresses"_a, "launch"_a);
  module.def(
      "host_alter",
      [](const ReadableBytes &tasks) {
        const nb::gil_scoped_release unlocked;
        replay::alterAll({reinterpret_cast<const replay::Alteration *>(tasks.data()),
                          tasks.size() / sizeof(replay::Alteration)});
      },
      "tasks"_a);
  nb::class_<replay::HostLibrary>(module, "HostLibrary")
      .def(
          "__init__",
          [](replay::HostLibrary *self, const nb::bytes &path) {
            withFileErrors([&] { new (self) replay::HostLibrary(toString(path)); });
          },
          "path"_a)
      .def_prop_ro("bias", &replay::HostLibrary::bias)
      .def_prop_ro("loaded_others", &replay::HostLibrary::loadedOthers)
      .def_prop_ro("thread_locals_address",
                   [](const replay::HostLibrary &self) {
                     return reinterpret_cast<std::uint64_t>(self.threadLocals());
                   })
      .def_prop_ro(
          "first_thread_locals",
          [](const replay::HostLibrary &self) { return toBytes(self.firstThreadLocals()); })
      .def("reset_thread_locals", &replay::HostLibrary::resetThreadLocals)
      .def("reset", &replay::HostLibrary::reset);
  module.def(
      "host_run_kernel",
      [](std::uint64_t kernel, std::uint64_t invoker, Triple grid, Triple block,
         const std::vector<nb::bytes> &arguments, bool isGuarded, unsigned order,
         std::uint64_t stackPattern) {
        const std::vector<std::string> copies = copiesOf(arguments);
        const nb::gil_scoped_release unlocked;
        return replay::runKernel(DeviceAddress{kernel}, DeviceAddress{invoker},
                                 {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]},
                                 copies,
                                 {isGuarded, static_cast<replay::HostOrder>(order), stackPattern});
      },
      "kernel"_a, "invoker"_a, "grid"_a, "block"_a, "arguments"_a, "is_guarded"_a, "order"_a,
      "stack_pattern"_a);
}

} // namespace mneme::bindings
