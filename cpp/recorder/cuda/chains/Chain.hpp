#pragma once

#include "recorder/cuda/replace/LaunchReplacer.hpp"
#include "recorder/replace/ChainMatch.hpp"

#include <deque>

namespace mneme::recorder::cuda {

/// A launch, a copy or a fill that outlives the call or the node that it comes from.
class KeptWork final : public PlainWork {
public:
  /// \throws std::exception, as do the members.
  KeptWork(Process &process, const CudaLaunch &launch);
  explicit KeptWork(const Transfer &transfer) : PlainWork(transfer.asWork()), transfer_(transfer) {}
  KeptWork(const KeptWork &) = delete;
  KeptWork &operator=(const KeptWork &) = delete;

  /// Submits it as the program did.
  void submit(const Driver &driver, CUstream stream);
  /// Null for a copy or a fill. Its arguments cannot be read.
  [[nodiscard]] const CudaLaunch *launch() const { return launch_ ? &*launch_ : nullptr; }

  [[nodiscard]] LaunchShape shape() const override { return call_.shape; }
  [[nodiscard]] std::vector<GlobalVariable> globals() const override;
  [[nodiscard]] std::string contentsOf(const WatchedGlobal &global) const override;
  [[nodiscard]] std::optional<TextureObject> textureWith(std::uint64_t handle) const override;

private:
  Transfer transfer_{};
  LaunchCall call_;
  std::vector<CUlaunchAttribute> attributes_;
  std::optional<CudaLaunch> launch_;
};

/// Work that may be the chain of a replacement. One thread at a time may use it, and its members
/// throw std::exception.
class Chain {
public:
  explicit Chain(Process &process) : match(process.recorder->replacements()), process_(&process) {}

  /// These two return whether the chain goes on with that work.
  bool extend(const CudaLaunch &launch);
  bool extend(const Transfer &transfer);

  /// For a whole chain. It loads the case that it chooses.
  Replaced decide(LaunchReplacer &replacer, CUstream stream);
  /// What a replacement that decide() has chosen takes the place of: a launch without attributes.
  /// It is valid until the next call.
  CudaLaunch asLaunch(CUstream stream);

  ChainMatch match;
  /// The steps up to the first that has broken the conditions.
  std::deque<KeptWork> kept;

private:
  Process *process_;
  LaunchCall plain_;
};

} // namespace mneme::recorder::cuda
