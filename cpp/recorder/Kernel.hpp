#pragma once

#include "binary/CodeImage.hpp"
#include "recorder/select/ChangeWatch.hpp"
#include "recorder/select/Selector.hpp"

#include <atomic>
#include <memory>

namespace mneme::recorder {

struct KernelIdentity {
  DeviceVendors vendor;
  std::string name;
  std::string demangledName;
  std::shared_ptr<const CodeImage> code;
  /// Covers the name and the code, so same-named kernels of different modules differ.
  std::uint64_t staticHash;
};

/// One kernel, through whatever handles it is launched. It lives as long as the recorder.
struct Kernel {
  Kernel(KernelIdentity what, std::optional<Counts> counts, bool keepRepeats)
      : identity(std::move(what)), selector(counts, keepRepeats) {}

  const KernelIdentity identity;
  Selector selector;
  ChangeWatch watch;
  std::atomic<bool> hasRecords{false};
};

} // namespace mneme::recorder
