#pragma once

#include "recorder/cuda/chains/ChainHolder.hpp"
#include "recorder/cuda/graphs/GraphRecorder.hpp"

#include <cupti_callbacks.h>
#include <span>

namespace mneme::recorder::cuda {

/// What one thread's outermost driver call carries from its entry to its exit. It has no
/// destructor, because calls still come after a thread's destructors have run.
struct ThreadState {
  unsigned depth = 0;
  bool insideGate = false;
  bool isLaunch = false;
  /// Its handler has dealt with its place among the steps; see Ordering.hpp.
  bool isStep = false;
  Capture *capture = nullptr;
  OpenStep *step = nullptr;
  Substitution *substitution = nullptr;
  /// What is to stand in for the launch, once that is behind the gate.
  std::function<void()> *standIn = nullptr;
  std::optional<Allocation> freeing;
  bool wasCapturing = false;
  CUcontext endingContext = nullptr;
  const void *runtimeFunction = nullptr;
};

inline ThreadState &threadState() {
  static_assert(std::is_trivially_destructible_v<ThreadState>);
  thread_local ThreadState state;
  return state;
}

/// One driver call that the adapter watches.
struct DriverCall {
  /// A call in progress.
  struct Site {
    Process *process;
    GraphRecorder *graphs;
    LaunchReplacer *replacer;
    ChainHolder *holder;
    CUpti_CallbackId id;
    const CUpti_CallbackData *data;
    bool perThreadStream;

    template <class Parameters> [[nodiscard]] const Parameters &parameters() const {
      return *static_cast<const Parameters *>(data->functionParams);
    }
    [[nodiscard]] CUstream streamOf(CUstream stream) const {
      return stream == nullptr && perThreadStream ? CU_STREAM_PER_THREAD : stream;
    }
  };
  using Handler = void (*)(const Site &site);

  CUpti_CallbackId id = 0;
  /// As cupti_driver_cbid.h names the id. Empty for a call that is newer than that header.
  const char *idName = "";
  /// Whether it can change or free memory, and so must wait for a capture.
  bool gated = false;
  /// Whether a null stream means the thread's own.
  bool perThreadStream = false;
  Handler before = nullptr; ///< Ahead of the gate.
  Handler afterSuccess = nullptr;
  Handler afterFailure = nullptr;
  /// The only handler that runs when the recorder makes the call itself.
  Handler beforeOwn = nullptr;
  /// After `before`, once the call has passed the gate or a capture holds that closed for it.
  Handler behindGate = nullptr;
  /// The adapter sets it, unless the call is quiet or nothing follows the order of calls.
  bool isObserved = false;
};

/// The tables. Supporting another call takes a row and, at most, a handler.
std::span<const DriverCall> launchCalls();
std::span<const DriverCall> streamCalls();
std::span<const DriverCall> moduleCalls();
std::span<const DriverCall> memoryCalls();
std::span<const DriverCall> textureCalls();
std::span<const DriverCall> graphCalls();
/// A row for a call that the tables lack, if it is newer than our headers and its name says that it
/// matters.
std::optional<DriverCall> newerCall(CUpti_CallbackId id, std::string_view name);

} // namespace mneme::recorder::cuda
