#include "snapshot/Flipped.hpp"

#include <algorithm>

namespace mneme {
namespace {

class FlippedContents final : public Contents {
public:
  FlippedContents(ContentsPtr base, Flips flips)
      : base_(std::move(base)), flips_(std::move(flips)) {}

  [[nodiscard]] std::uint64_t size() const override { return base_->size(); }

private:
  void fetch(std::uint64_t offset, void *destination, std::size_t length) const override {
    base_->read(offset, destination, length);
    auto range = flips_.upper_bound(offset);
    if (range != flips_.begin())
      --range;
    for (; range != flips_.end() && range->first < offset + length; ++range) {
      const auto &[start, bytes] = *range;
      const std::uint64_t end = std::min(start + bytes.size(), offset + length);
      for (std::uint64_t at = std::max(start, offset); at < end; ++at)
        static_cast<unsigned char *>(destination)[at - offset] ^=
            static_cast<unsigned char>(bytes[at - start]);
    }
  }

  ContentsPtr base_;
  Flips flips_;
};

} // namespace

ContentsPtr flipped(ContentsPtr contents, Flips flips) {
  return std::make_shared<FlippedContents>(std::move(contents), std::move(flips));
}

} // namespace mneme
