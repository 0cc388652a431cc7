#include "snapshot/DiffRanges.hpp"

#include "snapshot/Fields.hpp"

#include <algorithm>
#include <utility>

namespace mneme::detail {
namespace {

constexpr std::uint64_t RangeHeaderSize = 2 * WordSize;

struct Range {
  std::uint64_t offset;
  std::string_view bytes;
  [[nodiscard]] std::uint64_t end() const { return offset + bytes.size(); }
};

class PatchedContents final : public Contents {
public:
  PatchedContents(ContentsPtr base, std::vector<Range> ranges, std::shared_ptr<const void> owner)
      : base_(std::move(base)), ranges_(std::move(ranges)), owner_(std::move(owner)),
        ascending_(std::ranges::adjacent_find(ranges_, [](const Range &low, const Range &high) {
                     return low.end() > high.offset;
                   }) == ranges_.end()) {}
  [[nodiscard]] std::uint64_t size() const override { return base_->size(); }

private:
  void fetch(std::uint64_t offset, void *destination, std::size_t length) const override {
    base_->read(offset, destination, length);
    const std::uint64_t end = offset + length;
    auto first = ranges_.begin();
    auto last = ranges_.end();
    if (ascending_) {
      first = std::ranges::upper_bound(ranges_, offset, {}, &Range::end);
      last = std::ranges::lower_bound(first, last, end, {}, &Range::offset);
    }
    for (; first != last; ++first) {
      const std::uint64_t from = std::max(offset, first->offset);
      const std::uint64_t to = std::min(end, first->end());
      if (from < to)
        std::memcpy(static_cast<char *>(destination) + (from - offset),
                    first->bytes.data() + (from - first->offset), to - from);
    }
  }

  ContentsPtr base_;
  std::vector<Range> ranges_;
  std::shared_ptr<const void> owner_;
  bool ascending_; ///< Writers keep to this, but the layout does not demand it.
};

/// Two blocks of the same size, searched a word at a time.
struct BlockPair {
  std::string changed;
  std::string base;

  [[nodiscard]] bool hasWord(std::size_t at) const { return at + WordSize <= changed.size(); }
  [[nodiscard]] bool sameWord(std::size_t at) const {
    return std::memcmp(&changed[at], &base[at], WordSize) == 0;
  }

  /// The first changed byte from `at` on, or the block's size.
  [[nodiscard]] std::size_t nextChange(std::size_t at) const {
    while (hasWord(at) && sameWord(at))
      at += WordSize;
    while (at < changed.size() && changed[at] == base[at])
      ++at;
    return at;
  }

  /// The end of the changes that start at `at`. It passes over only gaps that hold no whole
  /// word, and those are shorter than a range's header.
  [[nodiscard]] std::size_t endOfChanges(std::size_t at) const {
    while (hasWord(at) && !sameWord(at))
      at += WordSize;
    if (!hasWord(at))
      at = changed.size();
    while (changed[at - 1] == base[at - 1])
      --at;
    return at;
  }
};

std::uint64_t appendBlockRanges(const BlockPair &block, std::uint64_t offset, OutputFile &output) {
  const std::size_t size = block.changed.size();
  std::uint64_t count = 0;
  for (std::size_t next = block.nextChange(0); next < size; ++count) {
    const std::size_t begin = next;
    std::size_t end = begin;
    while (next < size && next - end <= RangeHeaderSize) {
      end = block.endOfChanges(next);
      next = block.nextChange(end);
    }
    output.appendValue<std::uint64_t>(offset + begin);
    output.appendValue<std::uint64_t>(end - begin);
    output.append(std::string_view(block.changed).substr(begin, end - begin));
  }
  return count;
}

} // namespace

ContentsPtr takeRanges(SnapshotInput &input, ContentsPtr base) {
  std::vector<Range> ranges;
  for (auto left = input.takeCount(RangeHeaderSize, "the number of ranges"); left > 0; --left) {
    const auto offset = input.takeValue<std::uint64_t>("a range's offset");
    const auto length = input.takeValue<std::uint64_t>("a range's length");
    if (offset > base->size() || length > base->size() - offset)
      input.fail("a range of " + std::to_string(length) + " bytes at offset " +
                 std::to_string(offset) + " lies outside its buffer of " +
                 std::to_string(base->size()) + " bytes");
    ranges.push_back({.offset = offset, .bytes = input.take(length, "a range's data")});
  }
  if (ranges.empty())
    return base;
  return std::make_shared<PatchedContents>(std::move(base), std::move(ranges), input.owner());
}

void appendRanges(const Contents &changed, const Contents &base, OutputFile &output) {
  const std::uint64_t countPosition = output.size();
  std::uint64_t count = 0;
  output.appendValue(count);
  BlockPair block;
  for (std::uint64_t offset = 0; offset < changed.size(); offset += BlockSize) {
    const std::size_t length = std::min(BlockSize, changed.size() - offset);
    block.changed.resize(length);
    block.base.resize(length);
    changed.read(offset, block.changed.data(), length);
    base.read(offset, block.base.data(), length);
    count += appendBlockRanges(block, offset, output);
  }
  output.patch(countPosition, count);
}

} // namespace mneme::detail
