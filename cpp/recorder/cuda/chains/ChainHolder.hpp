#pragma once

#include "recorder/cuda/chains/Chain.hpp"
#include "recorder/memory/FreedBlocks.hpp"

#include <list>

namespace mneme::recorder::cuda {

/// Holds the work of a stream back for as long as it may be the chain of a replacement.
///
/// A whole chain is replaced once the program has freed all that the replacement drops. If anything
/// else comes first, or nothing comes for a while, the held work is submitted as it was. Any thread
/// may use it, outside the gate. Only one may exist at a time.
class ChainHolder {
public:
  ChainHolder(Process &process, LaunchReplacer &replacer);
  ChainHolder(const ChainHolder &) = delete;
  ChainHolder &operator=(const ChainHolder &) = delete;
  ~ChainHolder();

  /// These three return whether the work is taken over, so that the program's call must be voided.
  bool take(const CudaLaunch &launch) {
    return (isBusy_ || launch.resolved().kernel->startsChain) &&
           takeWork(launch, launch.call().stream, launch.resolved().kernel->startsChain);
  }
  bool take(const Transfer &transfer, CUstream stream) { return takeWork(transfer, stream, true); }
  /// A free in a stream must stay behind the work that is held there.
  bool takeFree(Extent extent, CUstream stream);

  /// The program is about to free that memory, and to wait.
  void noteFreeing(Extent extent);
  /// It makes a call that may observe held work.
  void interrupt(std::string_view call);
  [[nodiscard]] bool isBusy() const { return isBusy_; }
  /// \param handle A CUfunction or a CUkernel.
  [[nodiscard]] bool holds(const void *handle);

private:
  using Clock = std::chrono::steady_clock;

  struct Hold {
    Hold(Process &process, CUcontext current, CUstream own)
        : chain(process), context(current), stream(own) {}

    Chain chain;
    FreedBlocks freedBlocks;
    CUcontext context;
    CUstream stream;
    /// How many of the chain's steps have been held back, and have not run yet.
    std::size_t held = 0;
    std::vector<CUdeviceptr> frees;
    Clock::time_point first = Clock::now();
    Clock::time_point latest = first;
  };
  using Holds = std::list<Hold>;

  template <class Work> bool takeWork(const Work &work, CUstream stream, bool mayStart);
  template <class Work> bool extend(Hold &hold, const Work &work);
  Holds::iterator find(CUstream stream);
  /// Submits the held work or, if there is one, its replacement.
  void submit(Hold &hold, const Replaced *replaced = nullptr);
  /// Counts a whole chain, and forgets any.
  Holds::iterator conclude(Holds::iterator hold);
  /// The originals run. A chain that is not whole is still followed, to be counted.
  Holds::iterator stopHolding(Holds::iterator hold, std::string_view reason);
  void lookAtTheTime();
  static void keepTime();

  Process *process_;
  LaunchReplacer *replacer_;
  std::atomic<bool> isBusy_{false};
  /// The lock in the source file guards it.
  Holds holds_;
};

} // namespace mneme::recorder::cuda
