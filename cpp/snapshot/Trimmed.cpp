#include "snapshot/Trimmed.hpp"

#include "snapshot/chunks/ChunkedContents.hpp"

#include <algorithm>
#include <cstring>

namespace mneme {
namespace {

using Spans = std::span<const AddressSpan>;

/// The first of the ascending spans that ends after the address.
Spans::iterator firstAfter(Spans spans, std::uint64_t address) {
  return std::ranges::upper_bound(spans, address, {}, [](const auto &each) { return each[1]; });
}

/// Runs of whole chunks. A run lies within one area.
struct Cuts {
  std::vector<AddressSpan> kept;
  std::vector<AddressSpan> blank;

  void add(AddressSpan area, Spans wanted, Spans overwritten) {
    for (std::uint64_t begin = area[0]; begin < area[1]; begin += ChunkSize) {
      const std::uint64_t end = std::min(begin + ChunkSize, area[1]);
      const auto extend = [&](std::vector<AddressSpan> &runs) {
        if (begin == area[0] || runs.empty() || runs.back()[1] != begin)
          runs.push_back({begin, begin});
        runs.back()[1] = end;
      };
      if (const auto next = firstAfter(wanted, begin); next == wanted.end() || (*next)[0] >= end)
        continue;
      extend(kept);
      if (const auto next = firstAfter(overwritten, begin);
          next != overwritten.end() && (*next)[0] <= begin && end <= (*next)[1])
        extend(blank);
    }
  }
};

/// Calls `visit` with each part of the runs that lies within the span.
template <class Visit> void forEachWithin(AddressSpan span, Spans runs, const Visit &visit) {
  for (auto run = firstAfter(runs, span[0]); run != runs.end() && (*run)[0] < span[1]; ++run)
    visit(std::max((*run)[0], span[0]), std::min((*run)[1], span[1]));
}

AddressSpan spanOf(DeviceAddress address, std::uint64_t size) {
  return {toInteger(address), toInteger(address) + size};
}

class PartOfContents final : public Contents {
public:
  PartOfContents(const Blob &whole, AddressSpan span, std::shared_ptr<const Cuts> cuts)
      : whole_(whole.contents), start_(span[0] - toInteger(whole.address)), span_(span),
        cuts_(std::move(cuts)) {}

  [[nodiscard]] std::uint64_t size() const override { return span_[1] - span_[0]; }

private:
  void fetch(std::uint64_t offset, void *destination, std::size_t length) const override {
    whole_->read(start_ + offset, destination, length);
    const std::uint64_t first = span_[0] + offset;
    forEachWithin({first, first + length}, cuts_->blank, [&](auto begin, auto end) {
      std::memset(static_cast<char *>(destination) + (begin - first), 0, end - begin);
    });
  }

  ContentsPtr whole_;
  std::uint64_t start_;
  AddressSpan span_;
  std::shared_ptr<const Cuts> cuts_;
};

ChunkedArea partOf(const ChunkedArea &area, AddressSpan run, Spans blank) {
  const std::uint64_t start = toInteger(area.memory.address);
  const auto first =
      area.memory.digests.begin() + static_cast<std::ptrdiff_t>((run[0] - start) / ChunkSize);
  const std::uint64_t size = run[1] - run[0];
  ChunkedArea part{
      .memory = {.address = DeviceAddress{run[0]},
                 .size = size,
                 .digests = {first, first + static_cast<std::ptrdiff_t>(chunksIn(size))}},
      .kind = area.kind,
      .ranges = {}};
  forEachWithin(run, blank, [&](std::uint64_t begin, std::uint64_t end) {
    static const std::string zeros(ChunkSize, '\0');
    static const Digest ofWholeChunk = digestOf(zeros);
    for (; begin < end; begin += ChunkSize)
      part.memory.digests[(begin - run[0]) / ChunkSize] =
          end - begin >= ChunkSize ? ofWholeChunk : digestOf({zeros.data(), end - begin});
  });
  std::uint64_t at = start;
  for (const auto &[length, metadata] : area.ranges) {
    forEachWithin({at, at + length}, {&run, 1}, [&, rule = metadata](auto begin, auto end) {
      part.ranges.push_back({.size = end - begin, .metadata = rule});
    });
    at += length;
  }
  return part;
}

} // namespace

Snapshot trimmed(const Snapshot &snapshot, const Snapshot &layout, Spans kept, Spans blank) {
  std::vector<AddressSpan> areas;
  if (layout.manifest)
    for (const ChunkedArea &area : layout.manifest->areas)
      areas.push_back(spanOf(area.memory.address, area.memory.size));
  else
    for (const Blob &blob : layout.blobs)
      areas.push_back(spanOf(blob.address, blob.contents->size()));
  std::ranges::sort(areas);
  const auto cuts = std::make_shared<Cuts>();
  for (const AddressSpan area : areas)
    cuts->add(area, kept, blank);

  if (snapshot.manifest && layout.manifest) {
    Manifest manifest{.globals = snapshot.manifest->globals, .areas = {}, .args = snapshot.args};
    for (const ChunkedArea &area : snapshot.manifest->areas)
      forEachWithin(spanOf(area.memory.address, area.memory.size), cuts->kept,
                    [&](std::uint64_t begin, std::uint64_t end) {
                      manifest.areas.push_back(partOf(area, {begin, end}, cuts->blank));
                    });
    return expandFromStore(std::move(manifest), snapshot.file);
  }
  Snapshot result;
  result.globals = snapshot.globals;
  result.args = snapshot.args;
  for (const Blob &blob : snapshot.blobs)
    forEachWithin(spanOf(blob.address, blob.contents->size()), cuts->kept,
                  [&](std::uint64_t begin, std::uint64_t end) {
                    Blob &part = result.blobs.emplace_back(blob);
                    part.address = DeviceAddress{begin};
                    part.reservedSize = end - begin;
                    part.contents =
                        std::make_shared<PartOfContents>(blob, AddressSpan{begin, end}, cuts);
                  });
  return result;
}

} // namespace mneme
