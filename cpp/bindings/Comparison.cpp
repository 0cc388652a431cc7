#include "bindings/Bindings.hpp"
#include "compare/Verdict.hpp"
#include "replay/DeviceCode.hpp"
#include "replay/HostReplay.hpp"

#include <algorithm>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

namespace mneme::bindings {
namespace {

using namespace nb::literals;

/// A row for each tile.
using Summaries = nb::ndarray<double, nb::shape<-1, 4>, nb::c_contig, nb::device::cpu>;
static_assert(sizeof(screen::Summary) == 4 * sizeof(double));

std::span<screen::Summary> rowsOf(const Summaries &summaries) {
  return {reinterpret_cast<screen::Summary *>(summaries.data()), summaries.shape(0)};
}

struct TilePlan {
  std::vector<replay::TileTask> tasks;
};

void bindPlans(nb::module_ &module) {
  module.def("tile_size", [] { return screen::TileSize; });
  module.def("replay_kernels", [] { return toBytes(replay::replayKernelsCode()); });
  nb::class_<TilePlan>(module, "TilePlan")
      .def(nb::init<>())
      .def(
          "add",
          [](TilePlan &self, std::uint64_t source, std::uint64_t target, std::uint64_t size,
             const Metadata *rule, bool repeats) {
            if (size != 0)
              self.tasks.push_back(
                  {.source = source,
                   .target = target,
                   .size = size,
                   .firstTile = replay::tilesIn(self.tasks),
                   .repeats = repeats,
                   .rule = rule != nullptr ? screen::ruleOf(*rule) : screen::Rule{}});
          },
          "source"_a, "target"_a, "size"_a, "rule"_a = nb::none(), "repeats"_a = false)
      .def_prop_ro("tasks", [](const TilePlan &self) { return self.tasks.size(); })
      .def_prop_ro("tiles", [](const TilePlan &self) { return replay::tilesIn(self.tasks); })
      .def_prop_ro("table",
                   [](const TilePlan &self) {
                     return nb::bytes(self.tasks.data(), std::span(self.tasks).size_bytes());
                   })
      .def(
          "copy_on_host", [](const TilePlan &self) { replay::copyTiles(self.tasks); },
          nb::call_guard<nb::gil_scoped_release>())
      .def(
          "screen_on_host",
          [](const TilePlan &self, const Summaries &summaries) {
            if (summaries.shape(0) != replay::tilesIn(self.tasks))
              throw nb::value_error("there must be a row for each tile");
            const nb::gil_scoped_release unlocked;
            replay::screenTiles(self.tasks, rowsOf(summaries).data());
          },
          "summaries"_a.noconvert());
}

} // namespace

void bindComparison(nb::module_ &module) {
  bindPlans(module);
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
      "draw_verdict",
      [](const Summaries &summaries, std::uint64_t size, const Metadata &rule,
         const nb::callable &readExpected, const nb::callable &readActual) {
        return drawVerdict(
            rowsOf(summaries), size, rule,
            [&](std::uint64_t offset, std::uint64_t length, char *expected, char *actual) {
              for (const auto &[read, tile] :
                   {std::pair(&readExpected, expected), std::pair(&readActual, actual)}) {
                const auto bytes = nb::cast<ReadableBytes>((*read)(offset, length));
                if (bytes.size() != length)
                  throw nb::value_error("a tile was read with the wrong size");
                std::copy_n(bytes.data(), length, tile);
              }
            });
      },
      "summaries"_a, "size"_a, "rule"_a, "read_expected"_a, "read_actual"_a);
}

} // namespace mneme::bindings
