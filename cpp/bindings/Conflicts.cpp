#include "replay/Conflicts.hpp"
#include "bindings/Bindings.hpp"

#include <nanobind/stl/vector.h>

namespace mneme::bindings {

void bindConflicts(nb::module_ &module) {
  using namespace nb::literals;

  module.def(
      "find_conflicts",
      [](const ReadableBytes &events, const ReadableBytes &traits, replay::Time refusal) {
        const replay::AccessLog log{
            .events = {reinterpret_cast<const replay::Event *>(events.data()),
                       events.size() / sizeof(replay::Event)},
            .traits = {traits.data(), traits.size()},
            .refusal = refusal};
        std::vector<NewTable<5>> tables;
        for (const std::vector<replay::Conflict> &group : replay::findConflicts(log)) {
          std::vector<Row<5>> rows;
          rows.reserve(group.size());
          for (const auto &[first, second, start, stop, cause] : group)
            rows.push_back(rowOf(first, second, start, stop, cause));
          tables.push_back(toTable(std::move(rows)));
        }
        return tables;
      },
      "events"_a, "traits"_a, "refusal"_a,
      "A table for each group, whose rows have the fields of a Conflict.");
}

} // namespace mneme::bindings
