#pragma once

#include "recorder/Capture.hpp"
#include "recorder/Report.hpp"
#include "recorder/Survey.hpp"
#include "recorder/origin/LaunchOrigin.hpp"

#include <memory>

namespace mneme::recorder {

class Sequences;

class KernelFailed : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// The vendor-neutral core of one process's recorder. Any thread may use it.
///
/// An adapter keeps allocations() current and passes gate() for each call that changes memory.
/// For a launch it calls beginCapture(), and passes the gate only if that returns null.
class Recorder {
public:
  enum class Outcome : std::uint8_t {
    Submitted,
    Refused, ///< The kernel never ran.
    Threw,
    ReleasedMemory, ///< A host kernel did, so the epilogue must not be read.
  };

  Recorder(Config config, std::uint64_t rank, AllocationTable &allocations);
  Recorder(const Recorder &) = delete;
  Recorder &operator=(const Recorder &) = delete;
  ~Recorder();

  [[nodiscard]] bool enabled() const { return config_.enablesRank(rank_); }
  [[nodiscard]] const Config &config() const { return config_; }
  /// Tells this process's files in the run directory from those of others.
  [[nodiscard]] const std::string &fileName() const { return fileName_; }
  AllocationTable &allocations() { return *allocations_; }
  Gate &gate() { return gate_; }
  Report &report() { return report_; }
  Survey &survey() { return survey_; }
  Replacements &replacements() { return replacements_; }
  /// Null unless sequences are recorded. An adapter then gives all work to it, in place of
  /// beginCapture().
  Sequences *sequences() { return sequences_.get(); }
  /// Whether it matters what comes between two launches.
  [[nodiscard]] bool followsOrder() const {
    return config_.survey || sequences_ || !replacements_.chains().empty();
  }

  /// Returns the same object for the same name and code. It is slow, so adapters keep the result.
  /// \throws std::exception
  Kernel &kernel(DeviceVendors vendor, const std::string &name,
                 std::shared_ptr<const CodeImage> code);

  /// Reports a launch that cannot be captured or replaced, of a kernel of which only the symbol is
  /// known.
  void dropByName(const std::string &name, std::string_view why) noexcept;

  /// Counts the launch and, if the policy selects it, commits its prologue. A failure is reported.
  /// Under `mneme run`, the policy selects the launches that are given with a sample.
  std::unique_ptr<Capture> beginCapture(Kernel &kernel, const Launch &launch, Device &device,
                                        std::optional<Sample> sample = {}) noexcept;
  /// Stores the epilogue or, in a hunt, withdraws a launch that did no harm. Returns whether the
  /// device is known to be idle.
  bool endCapture(std::unique_ptr<Capture> capture, Outcome outcome) noexcept;

  /// Takes the place of beginCapture() in a survey. \throws std::exception
  /// \param obstacle Why the launch could not be captured, if that is known.
  Survey::Ticket countInSurvey(Kernel &kernel, const Launch &launch, const void *stream,
                               std::string_view obstacle = {});

  // The steps of beginCapture(), for an adapter that submits several launches at once.

  /// Counts the launch. A choice must go to capture() or to drop().
  std::optional<Choice> choose(Kernel &kernel, const Launch &launch,
                               std::optional<Sample> sample = {}) noexcept;
  /// \throws std::exception if a capture now would disturb the application.
  /// \param detail What python() is to say then.
  ClosedGate closeGate(const Device &device, std::optional<Interpreter::Detail> detail);
  ClosedGate closeGate(const Device &device);
  /// Call it with the gate closed. If the capture fails, it drops the choice and returns null.
  std::unique_ptr<Capture> capture(const Choice &choice, const Launch &launch,
                                   Device &device) noexcept;
  void drop(const Choice &choice, const std::exception &why) noexcept;

  // For a Capture, and for that of a sequence.

  /// What counts the sequences of that name. \param kind Tells them from namesakes.
  Kernel &sequenceNamed(DeviceVendors vendor, const std::string &name, std::uint64_t kind);
  /// As choose(). \param first Stands for the first step, apart from its shape.
  std::optional<Choice> chooseSequence(Kernel &sequence, const Launch &launch, std::uint64_t first);
  /// For writing files alone. \throws StillRunning
  ClosedGate closeGate();
  /// \throws std::exception, and KernelFailed for a fault.
  void awaitWork(Device &device, Outcome outcome);
  void keep(const Choice &choice, const Journal::Instance &instance);
  /// Use these three with the gate closed.
  Journal &journal() { return journal_; }
  SnapshotStore &store() { return store_; }
  [[nodiscard]] const PythonState &python() const { return python_; }

  /// Brings the report's counts of launches up to date.
  void reportTotals();
  /// Writes the final counts. Call it once, as the process ends.
  void finish() noexcept;

private:
  std::optional<Counts> countsFor(const std::string &name, const std::string &demangledName);
  /// With the Python line only if every launch is to have it.
  LaunchOrigin originOf(const Launch &launch);
  /// Why the launch must not be captured, apart from the counts.
  std::optional<PassedOver> obstacleTo(const Kernel &kernel, const Launch &launch, bool isSample);
  /// Returns the instance's further fields. \throws std::exception, and KernelFailed for a fault.
  Json awaitKernel(const Capture &capture, Outcome outcome);
  void withdraw(const Capture &capture);

  Config config_;
  std::uint64_t rank_;
  AllocationTable *allocations_;
  std::string fileName_;
  Gate gate_;
  /// The last attempt to close the gate timed out.
  std::atomic<bool> gateIsJammed_{false};
  Report report_;
  Survey survey_;
  Replacements replacements_;
  Journal journal_;
  SnapshotStore store_;
  Interpreter interpreter_;
  std::optional<RangeFilter> rangeFilter_;
  /// What the interpreter said just before the gate was closed. The closed gate guards it.
  PythonState python_;
  std::unique_ptr<Sequences> sequences_;
  /// A hunt has found its launch.
  std::atomic<bool> hasOffender_{false};

  std::mutex mutex_; ///< Guards the rest.
  std::map<std::uint64_t, Kernel> kernels_;
  /// For dropByName(): each symbol's demangled name, or nothing if the policy excludes it.
  std::map<std::string, std::optional<std::string>> droppedNames_;
};

} // namespace mneme::recorder
