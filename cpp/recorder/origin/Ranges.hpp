/// \file
/// What the program has told its tools: which ranges are open, and what its arrays are called.
///
/// NVTX and Kokkos report these without any recording having started, so they are kept for the
/// whole process. Any thread may call these functions, and those that change anything never throw.
#pragma once

#include "recorder/memory/AnnotationMap.hpp"

#include <string_view>

namespace mneme::recorder {

struct Range {
  /// Ranges of one domain nest. Any address may stand for a domain, and null is NVTX's default one.
  const void *domain;
  std::string name;
  /// It is a Kokkos kernel's label.
  bool isLabel = false;
  /// No other range of the process has it.
  std::uint64_t number = 0;
};

/// The domain of the calls of PyTorch's modules, each of which is named after its class.
extern const void *const DomainOfModules;

/// Any thread may call it, and holds no lock of the ranges meanwhile.
class RangeListener {
public:
  virtual ~RangeListener() = default;
  /// Whether it wants the `call` of rangeEnded().
  virtual bool awaits(std::uint64_t range) noexcept = 0;
  /// \param call What inside_python.py says of a module's call, or empty.
  virtual void rangeEnded(std::uint64_t range, const std::string &call) noexcept = 0;
};
/// There is one at most. Null removes it.
void listenToRanges(RangeListener *listener);

/// These two apply to the calling thread. The first returns the range's number.
std::uint64_t pushRange(const void *domain, std::string_view name, bool isLabel = false) noexcept;
void popRange(const void *domain, const std::string &call = {}) noexcept;
/// As RangeListener::awaits().
bool isAwaited(std::uint64_t range) noexcept;
/// Such a range covers all threads. Returns the number that ends it.
std::uint64_t startRange(std::string_view name) noexcept;
void endRange(std::uint64_t number) noexcept;

/// Whether PyTorch has started this thread to run backward passes for the main thread.
bool isAutogradThread();
/// The ranges that cover the calling thread, the outermost first. An autograd thread is covered by
/// the main thread's too.
std::vector<Range> openRanges();

struct NamedArray {
  Extent extent;
  std::string name;
};

void nameArray(Extent extent, std::string_view name) noexcept;
void forgetArray(DeviceAddress begin) noexcept;
[[nodiscard]] bool hasNamedArrays();
/// Those that share a byte with the extent, in ascending order.
std::vector<NamedArray> namedArraysIn(Extent extent);

} // namespace mneme::recorder
