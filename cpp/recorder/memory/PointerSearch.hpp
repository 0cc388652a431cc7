#pragma once

#include "recorder/memory/AllocationTable.hpp"
#include "recorder/memory/PointerTable.hpp"

#include <mutex>
#include <string_view>

namespace mneme::recorder {

/// The allocations that the words seen so far lead to. Threads may scan and mark at once.
class PointerSearch {
public:
  explicit PointerSearch(const std::vector<Allocation> &allocations);

  /// Follows the word at every `stride` bytes.
  void scan(std::string_view bytes, std::size_t stride);
  void mark(std::size_t index, Marks marks);

  [[nodiscard]] const PointerTable &table() const { return table_; }
  [[nodiscard]] Marks marksOf(std::size_t index) const { return marks_[index]; }
  /// The allocations that have gained a mark since the last call, in ascending order.
  std::vector<std::size_t> takeChanged();

private:
  std::vector<Bounds> bounds_;
  PointerTable table_;
  std::vector<std::atomic<Marks>> marks_;
  std::mutex mutex_; ///< Guards changed_.
  std::vector<std::size_t> changed_;
};

} // namespace mneme::recorder
