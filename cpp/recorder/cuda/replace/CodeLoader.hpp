#pragma once

#include "recorder/cuda/CudaLaunch.hpp"
#include "recorder/replace/WatchedLauncher.hpp"

#include <deque>

namespace mneme::recorder::cuda {

/// A case of a replacement, loaded beside one module of the program.
///
/// Its code is patched to use the program's `__device__` variables. Each module has a constant bank
/// of its own, so `__constant__` variables are copied before each launch.
struct LoadedCase {
  struct Copy {
    CUdeviceptr own;
    CUdeviceptr programs;
    std::size_t size;
  };

  /// Both are null if the original code runs, with another shape.
  CUfunction function = nullptr;
  WatchedLauncher *launcher = nullptr;
  /// For a launcher with state: the end of its last call. The launcher's turn guards it.
  CUevent lastCall = nullptr;
  /// Its scratch comes from here.
  CUmemoryPool pool = nullptr;
  std::once_flag hasPool;
  /// Those of the case's variables in the program.
  std::vector<std::uint64_t> addresses;
  std::vector<Copy> constants;
  /// Set if it could not be loaded.
  Tally::Counter *failures = nullptr;
  /// The process's `cacheChanges` when it last got the original's cache configuration.
  std::atomic<std::uint64_t> cacheChanges{0};
  /// For a case with variables of its own: stands for the one stream that it may run in.
  std::atomic<const void *> stream{nullptr};
};

/// Any thread may use it. What it loads stays until its context ends, since graphs may hold it.
class CodeLoader {
public:
  explicit CodeLoader(Process &process) : process_(&process) {}

  /// For a decision that has chosen a case. A failure is reported, and is in the result.
  /// \param owner Has the program's globals.
  LoadedCase &load(const Decision &decision, const CudaLaunch &original, const Launch &owner);
  void contextDestroyed(CUcontext context);

private:
  using Key = std::tuple<CUcontext, const Case *, std::vector<std::uint64_t>>;

  LoadedCase &lookUp(const Decision &decision, const CudaLaunch &original, const Launch &owner);
  void loadModule(const Case &verified, CUfunction original, LoadedCase &loaded) const;
  void expectLaunchable(const Case &verified, CUfunction function) const;

  Process *process_;
  std::mutex mutex_; ///< Guards the rest. Never held across a driver call.
  std::map<Key, LoadedCase *> loaded_;
  std::deque<LoadedCase> storage_;
};

} // namespace mneme::recorder::cuda
