#pragma once

#include "binary/NamePattern.hpp"
#include "mneme/MnemeSnapshotFormat.hpp"
#include "recorder/store/Files.hpp"

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mneme::recorder {

/// Counting launches from 0, the candidates are skip, skip + every, ...
struct Counts {
  std::uint64_t skip = 0;
  std::uint64_t every = 1;
  std::uint64_t maxRecords = 4;
};

struct Override {
  NamePattern demangledName;
  Counts counts;
};

enum class Verbosity : std::uint8_t { Silent, Warnings, Progress, Debug };

/// What `mneme record` or `mneme run` hands to each process, checked and with every precedence
/// settled. python/mneme/recording/settings.py writes it.
struct Config {
  /// Tells this run's instances from those that it may replace.
  std::string runId;
  /// In seconds since 1970.
  double runStarted = 0;
  std::string recordDirectory;
  /// For reports and unfinished files; on the same file system as the records.
  std::string runDirectory;

  std::optional<std::vector<std::uint64_t>> ranks; ///< Unset: all.
  /// Kernels are counted and timed, and none is captured.
  bool survey = false;
  /// For `mneme run --compare`: the survey's file gets each kernel's time. In a survey, the
  /// program's calls of the driver are then not watched.
  bool timesKernels = false;
  bool scoped = false;
  bool keepRepeats = false;
  Counts defaults;
  std::vector<Override> overrides;
  std::optional<NamePattern> onlyKernels; ///< Sees the mangled name too.
  /// Only launches with a matching name in their origin are eligible.
  std::optional<NamePattern> range;
  /// Sequences are recorded, and no single launch. The pattern is for their ranges or, if
  /// `isThrough`, for their last kernels.
  std::optional<NamePattern> sequencePattern;
  bool isThrough = false;
  bool distinctArguments = false;

  /// Every eligible launch is captured, and only the first is kept that faults, or that makes a NaN
  /// or an infinity if `huntsNan`.
  bool hunts = false;
  bool huntsNan = false;
  /// Empty for all types.
  std::vector<BuiltinDType> nanTypes;

  /// What Interpreter runs. Empty to leave a Python program's interpreter alone.
  std::string pythonSource;
  bool followsOperators = false;
  /// Each call of a PyTorch module whose class matches is a range. Empty for none.
  std::string followedModules;
  /// The Python line of every launch is looked up, and not just that of the captured ones.
  bool followsLines = false;

  /// The longest that a capture waits for the device, or for another thread's call.
  std::chrono::milliseconds captureTimeout{30000};
  DiskReserve reserve{};
  bool captureAll = false;
  /// Whether bytes go to the chunk store. If not, each snapshot holds its own bytes.
  bool sharedStore = true;
  EpilogueFormat epilogueFormat = EpilogueFormat::Diff;
  Verbosity verbosity = Verbosity::Warnings;
  std::vector<std::string> cuptiLibraries;

  /// The JSON that Replacements reads. If it lists any, only samples of their launches are
  /// captured.
  std::string replacements = "[]";
  /// How many launches of each replacement `mneme run --check` wants.
  std::uint64_t samples = 0;
  /// The longest that a launcher may run without a call of the driver or a launch.
  std::chrono::milliseconds launcherTimeout{60000};

  /// \throws std::exception
  static Config load(const std::string &path);
  [[nodiscard]] bool isReplacing() const { return replacements != "[]"; }
  [[nodiscard]] bool enablesRank(std::uint64_t rank) const;
};

} // namespace mneme::recorder
