#pragma once

#include "binary/CodeImage.hpp"
#include "recorder/Report.hpp"
#include "recorder/replace/Case.hpp"

#include <deque>

namespace mneme::recorder {

/// What one of the user's directories holds for the kernels of one name.
struct Replacement {
  /// Its place in the configuration.
  std::size_t index = 0;
  std::string kernelName;
  /// For messages.
  std::string title;
  Tally tally;
  Tally::Counter *otherCode = nullptr;
  Tally::Counter *otherShape = nullptr;
  std::vector<Case> cases;
};

/// What becomes of one launch, or of every launch of a graph's node.
struct Decision {
  /// Null if no replacement concerns the kernel.
  Replacement *replacement = nullptr;
  /// Null if the original runs.
  const Case *chosen = nullptr;
  Tally::Counter *counter = nullptr;
  /// Only for `mneme run --check`: the number of the chosen case, and the bits of its free scalars.
  std::vector<std::uint64_t>
      scalars{}; // NOLINT(readability-redundant-member-init): it may be left out.

  /// Drops the chosen case and counts the launch under `reason`. Does nothing if none was chosen.
  void leaveAlone(std::string_view reason);
};

/// What has become of a replacement that was called in place of a launch.
enum class Ending : std::uint8_t {
  Done,
  /// It has failed and changed nothing, so the original must run.
  Declined,
  /// It has failed after it had started work. The original would run on outputs that are half
  /// written, so the launch must fail.
  Broken,
};

/// A replaced launch that is captured for `mneme run --check`.
struct Sample {
  std::size_t replacement;
  /// Among that replacement's launches in this process, from 0.
  std::uint64_t number;
  /// As in Decision.
  std::vector<std::uint64_t> scalars;
};

/// The cases that were verified on one kernel's code. Any thread may use it.
class Candidates {
public:
  Candidates(Replacement &first, bool notesScalars) : first_(&first), notesScalars_(notesScalars) {}

  void add(Replacement &replacement, const Case &verified);
  /// The first case that the launch fits wins. \throws std::exception
  Decision decide(const Launch &launch, const Grouping &grouping);
  /// For a launch that decide() has chosen a case for.
  [[nodiscard]] OriginalArguments argumentsOf(const Launch &launch) const {
    return {.launch = &launch, .parameters = parameters_};
  }
  /// For a launch of which nothing could be found out.
  [[nodiscard]] Decision leftAlone(std::string_view reason) const;

private:
  void learnParameters(const Launch &launch);
  [[nodiscard]] Decision chosen(Replacement &replacement, const Case &verified,
                                const OriginalArguments &arguments) const;

  Replacement *first_;
  bool notesScalars_;
  std::vector<std::pair<Replacement *, const Case *>> cases_;
  std::mutex mutex_; ///< Held to set the next two.
  std::atomic<bool> knowsParameters_{false};
  std::vector<Parameter> parameters_;
};

/// All that `mneme run` was given, and the counts for its summary. Any thread may use it.
class Replacements {
public:
  /// \param name Tells this process's files in the run directory from those of others.
  /// \throws std::exception
  Replacements(const Config &config, const std::string &name, Report &report);

  /// Null if no replacement is for a kernel of that name.
  std::unique_ptr<Candidates> candidatesFor(const std::string &name, const CodeImage &code);
  /// Tells a new kernel of its part in the chains.
  void noteStepsOf(Kernel &kernel) const;
  /// The cases that replace a chain.
  [[nodiscard]] const std::vector<std::pair<Replacement *, const Case *>> &chains() const {
    return chains_;
  }
  /// Counts a launch of a kernel of which only the symbol is known.
  void leaveAlone(const std::string &name, std::string_view reason) noexcept;
  /// Warns that a case cannot be loaded, and returns the counter of the launches that this costs.
  Tally::Counter &cannotLoad(Replacement &replacement, std::string_view why);

  /// Takes back the count of a replaced launch, and warns of the failure.
  /// \param why Such as "the launcher called exit(1)".
  Ending failed(Replacement &replacement, const std::string &why, bool hasStartedWork);
  [[nodiscard]] bool haveLaunchers() const;

  /// Counts a launch, and says whether it is to be captured.
  ///
  /// A launch with new scalars is. The length of the run is not known, so the gaps between the
  /// other samples grow with it. However long it turns out to be, none is wider than its share.
  std::optional<Sample> count(const Decision &decision) noexcept;
  /// Writes the counts. That also happens whenever one has doubled, in case the program is killed.
  void save() noexcept;

private:
  std::string path_;
  std::uint64_t samples_;
  Report *report_;
  std::deque<Replacement> all_;
  std::vector<std::pair<Replacement *, const Case *>> chains_;
  std::mutex saving_; ///< Guards savedSize_ too.
  std::size_t savedSize_ = 0;
};

} // namespace mneme::recorder
