#include "replay/Conflicts.hpp"
#include "bindings/Bindings.hpp"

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
        std::vector<Row<4>> rows;
        for (const auto &[first, second, byte, cause] : replay::findConflicts(log))
          rows.push_back(rowOf(first, second, byte, cause));
        return toTable(std::move(rows));
      },
      "events"_a, "traits"_a, "refusal"_a, "Each row has the fields of a Conflict.");
}

} // namespace mneme::bindings
