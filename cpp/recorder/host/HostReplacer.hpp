#pragma once

#include "recorder/Recorder.hpp"
#include "recorder/replace/WatchedLauncher.hpp"

namespace mneme::recorder {

/// A case of a replacement, loaded beside one library of the program. Any thread may use it.
///
/// A library's code cannot be made to use another library's variables. So the program's are copied
/// in before each launch, and what the launch has changed is copied out.
class HostReplacement {
public:
  /// \throws std::runtime_error
  HostReplacement(Recorder &recorder, const Decision &decision,
                  std::span<const GlobalVariable> programs);

  /// Runs it in place of `original`. The kernel's exception passes through.
  /// \throws std::runtime_error if a launcher fails after its first launch.
  void run(const host::detail::Launch &original, const OriginalArguments &arguments);
  /// Runs a launch that a kernel or a launcher makes.
  static void runNested(const host::detail::Launch &launch);

private:
  struct Copy {
    char *programs;
    char *own;
    /// The library's destructors must find what its constructors left, and not the program's.
    std::string initial;
    std::string atLaunch;
  };

  void load();
  void copyIn();
  void copyOut();
  Ending callLauncher(const void *const *arguments);

  Recorder *recorder_;
  Replacement *replacement_;
  const Case *case_;
  host::detail::AnyKernel kernel_ = nullptr;
  host::detail::Invoker invoker_ = nullptr;
  WatchedLauncher *launcher_ = nullptr;
  std::vector<std::uint64_t> addresses_;
  std::vector<Copy> copies_;
};

/// Chooses and loads the replacements of host kernels. Any thread may use it.
class HostReplacer {
public:
  struct Outcome {
    Decision decision;
    /// Null if the original runs.
    HostReplacement *replacement = nullptr;
  };

  explicit HostReplacer(Recorder &recorder) : recorder_(&recorder) {}

  /// \param library Tells one loaded copy of the kernel's library from another.
  Outcome decide(const Kernel &kernel, const Launch &launch, std::uint64_t library);

private:
  struct Loaded {
    std::unique_ptr<HostReplacement> replacement;
    Tally::Counter *failures = nullptr;
  };

  Recorder *recorder_;
  /// Guards loaded_. A library's constructors may launch kernels while it is held.
  std::recursive_mutex mutex_;
  std::map<std::pair<const Case *, std::uint64_t>, Loaded> loaded_;
};

} // namespace mneme::recorder
