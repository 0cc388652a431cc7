#include "bindings/Bindings.hpp"
#include "replay/DeviceCode.hpp"
#include "replay/HostReplay.hpp"
#include "replay/Verdicts.hpp"

#include <algorithm>
#include <bit>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace mneme::bindings {
namespace {

using namespace nb::literals;

/// A row for each tile.
using Summaries = nb::ndarray<double, nb::shape<-1, 4>, nb::c_contig, nb::device::cpu>;
static_assert(sizeof(screen::Summary) == 4 * sizeof(double));

std::span<screen::Summary> tilesOf(const Summaries &summaries) {
  return {reinterpret_cast<screen::Summary *>(summaries.data()), summaries.shape(0)};
}

struct TilePlan {
  std::vector<replay::TileTask> tasks;
};

TilePlan planOf(const Table<5> &tasks, const std::vector<Rule> &rules) {
  TilePlan plan;
  for (const auto &[source, target, size, repeats, rule] : rowsOf<5>(tasks))
    if (size != 0)
      plan.tasks.push_back({.source = static_cast<std::uint64_t>(source),
                            .target = static_cast<std::uint64_t>(target),
                            .size = static_cast<std::uint64_t>(size),
                            .firstTile = replay::tilesIn(plan.tasks),
                            .repeats = repeats != 0,
                            .rule = screen::elementRuleOf(rules.at(rule))});
  return plan;
}

void bindRule(nb::module_ &module) {
  nb::class_<Rule>(module, "Rule")
      .def(
          "__init__",
          [](Rule *self, const Metadata &metadata, std::optional<std::pair<double, double>> pair,
             bool guessed, bool ignored, std::uint64_t unorderedSize, bool eitherHalf) {
            new (self) Rule{metadata, std::nullopt, guessed, ignored, unorderedSize, eitherHalf};
            if (pair)
              self->tolerance = Tolerance{.rtol = pair->first, .atol = pair->second};
          },
          "metadata"_a, "rtol_and_atol"_a = nb::none(), "guessed"_a = false, "ignored"_a = false,
          "unordered_size"_a = 0, "either_half"_a = false);
}

void bindPlans(nb::module_ &module) {
  module.def("tile_size", [] { return screen::TileSize; });
  module.def("replay_kernels", [] { return toBytes(replay::replayKernelsCode().fatbin); });
  module.def("replay_kernels_ptx", [] { return toBytes(replay::replayKernelsCode().ptx); });
  module.def("trace_patches", [] { return toBytes(replay::tracePatchesCode().fatbin); });
  module.def("trace_patches_ptx", [] { return toBytes(replay::tracePatchesCode().ptx); });
  nb::class_<TilePlan>(module, "TilePlan")
      .def(
          "__init__",
          [](TilePlan *self, const Table<5> &tasks, const std::vector<Rule> &rules) {
            new (self) TilePlan(planOf(tasks, rules));
          },
          "tasks"_a, "rules"_a,
          "A task is a source, a target, a size, whether the source repeats, and a rule's number.")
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
            replay::screenTiles(self.tasks, tilesOf(summaries).data());
          },
          "summaries"_a.noconvert());
}

/// The columns are the fields of `_DIFFERENCE` in snapshots/judge.py.
Row<9> describe(std::size_t region, const Difference &found) {
  const auto bitsOf = [](auto value) { return std::bit_cast<std::int64_t>(value); };
  constexpr std::uint64_t Absent = ~std::uint64_t{0};
  const WorstElement worst =
      found.worst.value_or(WorstElement{.offset = Absent, .expected = {}, .actual = {}});
  return rowOf(region, found.passed, bitsOf(found.error), found.badCount,
               found.firstBadOffset.value_or(Absent), worst.offset, worst.expected.index(),
               std::visit(bitsOf, worst.expected), std::visit(bitsOf, worst.actual));
}

NewTable<9> drawVerdicts(const Summaries &summaries, const Table<2> &sizesAndRules,
                         const std::vector<Rule> &rules, const nb::callable &readTiles) {
  std::vector<replay::Region> regions;
  for (const auto &[size, rule] : rowsOf<2>(sizesAndRules))
    regions.push_back({.size = static_cast<std::uint64_t>(size), .rule = &rules.at(rule)});

  std::tuple<ReadableBytes, ReadableBytes, Table<1>> batch;
  const auto read = [&](std::span<const std::uint64_t> numbers) {
    using Numbers = nb::ndarray<nb::numpy, const std::int64_t, nb::ndim<1>>;
    constexpr std::size_t MostOffered = 1 << 14; // The numbers are copied for each call.
    const Numbers offered(numbers.data(), {std::min(numbers.size(), MostOffered)});
    batch = nb::cast<decltype(batch)>(readTiles(offered));
    const auto &[expected, actual, places] = batch;
    if (places.size() == 0)
      throw nb::value_error("no tile was read");
    return replay::TileBytes{.expected = reinterpret_cast<const char *>(expected.data()),
                             .actual = reinterpret_cast<const char *>(actual.data()),
                             .places = {places.data(), places.size()}};
  };
  std::vector<Row<9>> rows;
  for (const auto &[region, found] : replay::drawVerdicts(tilesOf(summaries), regions, read))
    rows.push_back(describe(region, found));
  return toTable(std::move(rows));
}

} // namespace

void bindComparison(nb::module_ &module) {
  bindRule(module);
  bindPlans(module);
  module.def("draw_verdicts", drawVerdicts, "summaries"_a, "sizes_and_rules"_a, "rules"_a,
             "read_tiles"_a);
}

} // namespace mneme::bindings
