#pragma once

#include "recorder/memory/AnnotationMap.hpp"

namespace mneme::recorder {

/// Collects the blocks that PyTorch's caching allocator frees for as long as it lives. The driver
/// never hears of those. Any thread may use it.
///
/// The allocator tells PyTorch's profiler of each block, through a function of another library.
/// That import is redirected, which needs neither Python nor PyTorch's headers.
class FreedBlocks {
public:
  FreedBlocks();
  FreedBlocks(const FreedBlocks &) = delete;
  FreedBlocks &operator=(const FreedBlocks &) = delete;
  ~FreedBlocks();

  /// False if the program has no such allocator, or has one that cannot be followed.
  static bool areSeen();

  /// Those since the last call.
  std::vector<Extent> take();

private:
  static void onChange(void *block, std::int64_t size, std::size_t allocated, std::size_t reserved,
                       std::uint16_t device);

  std::vector<Extent> freed_;
};

} // namespace mneme::recorder
