#include "recorder/memory/PointerSearch.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace mneme::recorder {

PointerSearch::PointerSearch(const std::vector<Allocation> &allocations)
    : marks_(allocations.size()) {
  for (const Allocation &allocation : allocations)
    bounds_.push_back(
        {.begin = toInteger(allocation.extent.begin), .end = toInteger(allocation.extent.end)});
  if (bounds_.empty())
    return;
  const std::uint64_t lowest = std::max(bounds_.front().begin, NearDistance) - NearDistance;
  table_ = {.allocations = bounds_.data(),
            .count = bounds_.size(),
            .lowest = lowest,
            .width = bounds_.back().end + NearDistance + 1 - lowest};
}

void PointerSearch::scan(std::string_view bytes, std::size_t stride) {
  const PointerTable table = table_;
  std::uint64_t word = 0;
  for (std::size_t at = 0; at + sizeof word <= bytes.size(); at += stride) {
    std::memcpy(&word, bytes.data() + at, sizeof word);
    if (table.mayLead(word)) [[unlikely]]
      table.follow(word, [this](std::size_t index, Marks marks) { mark(index, marks); });
  }
}

void PointerSearch::mark(std::size_t index, Marks marks) {
  if ((marks_[index] & marks) == marks)
    return;
  marks_[index] |= marks;
  const std::scoped_lock lock(mutex_);
  changed_.push_back(index);
}

std::vector<std::size_t> PointerSearch::takeChanged() {
  std::ranges::sort(changed_);
  changed_.erase(std::ranges::unique(changed_).begin(), changed_.end());
  return std::exchange(changed_, {});
}

} // namespace mneme::recorder
