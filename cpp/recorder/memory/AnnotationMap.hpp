#pragma once

#include "mneme/MnemeSnapshot.hpp"

#include <map>
#include <vector>

namespace mneme::recorder {

/// The addresses from `begin` up to, but not including, `end`.
struct Extent {
  DeviceAddress begin;
  DeviceAddress end;

  [[nodiscard]] std::uint64_t size() const { return end - begin; }
  auto operator<=>(const Extent &) const = default;
};

/// Which rule covers which bytes. Not thread-safe.
class AnnotationMap {
public:
  struct Piece {
    Extent extent;
    Metadata metadata;
  };

  /// Covers `extent`, over any earlier annotation, and returns an id for remove().
  std::uint64_t add(Extent extent, const Metadata &metadata);
  void remove(std::uint64_t id);
  void clear(Extent extent);

  /// Whether an annotation was made at `address`, with another type, threshold, kind or norm.
  [[nodiscard]] bool hasOtherRuleAt(DeviceAddress address, const Metadata &metadata) const;
  /// The first start of an annotation above `address`, or `limit` if that comes first.
  [[nodiscard]] DeviceAddress nextStart(DeviceAddress address, DeviceAddress limit) const;
  [[nodiscard]] bool touches(Extent extent) const;
  /// Cuts all of `extent` into pieces with one rule each; unannotated bytes get the exact rule.
  [[nodiscard]] std::vector<Piece> split(Extent extent) const;

private:
  /// A part of an annotation that no later annotation has covered.
  struct Span {
    DeviceAddress end;
    DeviceAddress origin; ///< Where the annotation began, and so where its elements do.
    std::uint64_t id;
    Metadata metadata;
  };
  using Spans = std::map<DeviceAddress, Span>;

  [[nodiscard]] Spans::const_iterator firstEndingAfter(DeviceAddress address) const;

  Spans spans_;
  std::uint64_t lastId_ = 0;
};

} // namespace mneme::recorder
