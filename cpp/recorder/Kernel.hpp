#pragma once

#include "binary/CodeImage.hpp"
#include "recorder/replace/Replacements.hpp"
#include "recorder/select/ChangeWatch.hpp"
#include "recorder/select/ScalarArguments.hpp"
#include "recorder/select/Selector.hpp"

#include <atomic>
#include <memory>

namespace mneme::recorder {

struct KernelIdentity {
  DeviceVendors vendor;
  std::string name;
  std::string demangledName;
  /// Null if it stands for the sequences of one name.
  std::shared_ptr<const CodeImage> code;
  /// Covers the name and the code, so same-named kernels of different modules differ.
  std::uint64_t staticHash;
};

/// One kernel, through whatever handles it is launched. It lives as long as the recorder.
struct Kernel {
  Kernel(KernelIdentity what, std::optional<Counts> counts, bool keepRepeats,
         std::unique_ptr<Candidates> verified)
      : identity(std::move(what)), candidates(std::move(verified)), selector(counts, keepRepeats) {}

  const KernelIdentity identity;
  /// Null unless `mneme run` has a replacement for a kernel of this name.
  const std::unique_ptr<Candidates> candidates;
  /// These two are set before any launch, if it is a step of a replacement's chain.
  std::uint64_t digestInChain = 0;
  bool startsChain = false;
  /// Only chains keep its parameters here.
  std::once_flag knowsParameters;
  std::vector<Parameter> parameters;
  Selector selector;
  ChangeWatch watch;
  ScalarArguments scalars;
  std::atomic<bool> hasRecords{false};
};

} // namespace mneme::recorder
