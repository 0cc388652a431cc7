#include "recorder/memory/AnnotationMap.hpp"

#include <algorithm>
#include <tuple>

namespace mneme::recorder {

AnnotationMap::Spans::const_iterator AnnotationMap::firstEndingAfter(DeviceAddress address) const {
  const auto above = spans_.upper_bound(address);
  if (above != spans_.begin() && std::prev(above)->second.end > address)
    return std::prev(above);
  return above;
}

std::uint64_t AnnotationMap::add(Extent extent, const Metadata &metadata) {
  clear(extent);
  spans_[extent.begin] = {
      .end = extent.end, .origin = extent.begin, .id = ++lastId_, .metadata = metadata};
  return lastId_;
}

void AnnotationMap::remove(std::uint64_t id) {
  std::erase_if(spans_, [id](const auto &entry) { return entry.second.id == id; });
}

void AnnotationMap::clear(Extent extent) {
  auto next = firstEndingAfter(extent.begin);
  while (next != spans_.end() && next->first < extent.end) {
    auto [begin, span] = *next;
    next = spans_.erase(next);
    if (span.end > extent.end)
      spans_[extent.end] = span;
    if (begin < extent.begin) {
      span.end = extent.begin;
      spans_[begin] = span;
    }
  }
}

bool AnnotationMap::hasOtherRuleAt(DeviceAddress address, const Metadata &metadata) const {
  const auto rule = [](const Metadata &of) {
    return std::tuple(of.builtin, of.threshold, of.threshold_kind, of.norm);
  };
  const auto found = spans_.find(address);
  return found != spans_.end() && found->second.origin == address &&
         rule(found->second.metadata) != rule(metadata);
}

DeviceAddress AnnotationMap::nextStart(DeviceAddress address, DeviceAddress limit) const {
  const auto next = spans_.upper_bound(address);
  return next == spans_.end() ? limit : std::min(next->first, limit);
}

bool AnnotationMap::touches(Extent extent) const {
  const auto first = firstEndingAfter(extent.begin);
  return first != spans_.end() && first->first < extent.end;
}

std::vector<AnnotationMap::Piece> AnnotationMap::split(Extent extent) const {
  std::vector<Piece> pieces;
  DeviceAddress done = extent.begin;
  const auto coverUpTo = [&](DeviceAddress end, const Metadata &metadata) {
    if (done < end)
      pieces.push_back({.extent = {.begin = done, .end = end}, .metadata = metadata});
    done = std::max(done, end);
  };
  for (auto next = firstEndingAfter(extent.begin); next != spans_.end() && next->first < extent.end;
       ++next) {
    const Span &span = next->second;
    const DeviceAddress end = std::min(span.end, extent.end);
    // A piece's elements count from its start, so the rest of a cut element is left exact.
    const std::uint64_t size = elementSize(span.metadata.builtin);
    const std::uint64_t cut = std::max(next->first, extent.begin) - span.origin;
    coverUpTo(std::min(span.origin + ((cut + size - 1) / size * size), end), Metadata{});
    coverUpTo(end, span.metadata);
  }
  coverUpTo(extent.end, Metadata{});
  return pieces;
}

} // namespace mneme::recorder
