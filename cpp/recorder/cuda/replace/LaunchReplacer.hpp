#pragma once

#include "recorder/cuda/replace/Substitution.hpp"

namespace mneme::recorder::cuda {

/// What becomes of a launch or of a graph's node.
struct Replaced {
  Decision decision;
  /// Set once a case has been loaded for it.
  LoadedCase *loaded = nullptr;

  [[nodiscard]] bool isReplaced() const { return decision.chosen != nullptr; }
  [[nodiscard]] bool standsIn() const { return isReplaced() && decision.chosen->standsIn; }
};

/// Decides which launches are replaced, and gets their code ready. Any thread may use it.
class LaunchReplacer {
public:
  explicit LaunchReplacer(Process &process) : loader(process), process_(&process) {}

  /// Goes by the kernel, the shape and the arguments alone, and loads the case that it chooses.
  Replaced decide(const CudaLaunch &launch) noexcept;
  /// For a decision that has chosen a case. \param owner Has the program's globals.
  Replaced load(const Decision &decision, const CudaLaunch &launch, const Launch &owner) noexcept;
  /// For a replaced launch that is about to be submitted to its stream. It leaves the launch alone
  /// after all, or submits the copies of its constants.
  void getReady(Replaced &replaced, const CudaLaunch &launch) noexcept;
  /// Null if the driver lets a callback change a launch and, if it `isVoided`, its result too.
  const char *whyNotStandIn(bool isVoided = true);
  /// \throws std::runtime_error
  void copyConstants(const LoadedCase &loaded, CUstream stream) const;

  /// While this thread tests that the driver launches what a callback puts in its parameters, what
  /// to put there. Otherwise null.
  static Substitution *trial();
  /// What this thread's launch call is to return, in place of the driver's result.
  static std::optional<CUresult> &forcedResult();

  CodeLoader loader;

private:
  [[nodiscard]] bool canSubstitute() const;
  [[nodiscard]] bool canForceResult() const;
  /// Why the launch must run the original, or null.
  /// \throws std::runtime_error with such a reason.
  const char *obstacleTo(const CudaLaunch &launch, const Replaced &replaced);

  enum class Support : std::uint8_t { Unknown, Works, Fails };

  Process *process_;
  std::atomic<Support> substitution_{Support::Unknown};
  std::atomic<Support> forcing_{Support::Unknown};
};

} // namespace mneme::recorder::cuda
