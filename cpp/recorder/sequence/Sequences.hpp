#pragma once

#include "recorder/Recorder.hpp"
#include "recorder/origin/Ranges.hpp"

#include <thread>

namespace mneme::recorder {

class SequenceCapture;

/// Work that is a step of a sequence which is being recorded.
struct Turn {
  std::shared_ptr<SequenceCapture> capture;
  /// Set if the sequence ends with it: the sequence's name.
  std::optional<std::string> ending;
};

/// A step that is about to be submitted, with the gate closed for it.
struct OpenStep {
  void end(Recorder::Outcome outcome) const;

  ClosedGate gate;
  Turn turn;
};

/// Applies `--sequence` or `--through`: says which work belongs to which sequence, and which of
/// those are recorded. Any thread may use it, with the gate open. It never throws.
class Sequences final : public RangeListener {
public:
  /// \param pattern That of `--sequence` or of `--through`. It must outlive this object.
  Sequences(Recorder &recorder, const NamePattern &pattern);
  Sequences(const Sequences &) = delete;
  Sequences &operator=(const Sequences &) = delete;
  ~Sequences() override;

  /// Counts the work if it starts a sequence. An adapter that submits one step at a time calls
  /// begin() instead.
  std::optional<Turn> admit(const Step &step, const StepSite &site) noexcept;
  /// Null unless the work is to be recorded.
  std::unique_ptr<OpenStep> begin(const Step &step, const StepSite &site) noexcept;

  /// The program makes a call that is no step. \param touchesMemory It may read or change some.
  void noteCall(const char *name, bool touchesMemory) noexcept;
  void noteFreeing(Extent extent) noexcept;
  void finish() noexcept;

  bool awaits(std::uint64_t range) noexcept override;
  void rangeEnded(std::uint64_t range, const std::string &call) noexcept override;

private:
  struct Run {
    /// Null for a call of a range that is passed over.
    std::shared_ptr<SequenceCapture> capture;
    std::thread::id thread;
    /// Of its first kernel, under `--through`.
    std::string firstName;
  };

  /// The selector counts the sequences of one name as if they were a kernel's launches.
  Run start(const std::string &name, std::uint64_t kind, const Step &step, const StepSite &site);
  std::optional<Turn> admitToRange(const Step &step, const StepSite &site);
  std::optional<Turn> admitToStream(const Step &step, const StepSite &site);
  /// Commits those that have had their last step. Frees count until the program's next other call.
  void commitEnded();
  std::vector<Run> recorded();

  Recorder *recorder_;
  RangeFilter filter_;
  std::string pattern_;
  /// A forked child has a copy of this object, and must not use it.
  const int owner_;

  std::mutex mutex_; ///< Guards the rest. The gate is never closed under it.
  /// By the number of the range, or by the context and the stream.
  std::map<std::array<std::uint64_t, 2>, Run> runs_;
};

} // namespace mneme::recorder
