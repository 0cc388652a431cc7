#pragma once

#include "recorder/Recorder.hpp"
#include "recorder/Step.hpp"
#include "recorder/memory/FreedBlocks.hpp"
#include "recorder/sequence/SequenceMemory.hpp"

#include <nlohmann/json.hpp>

namespace mneme::recorder {

/// One sequence that is being recorded. Each step runs alone, and the program runs freely between
/// them. Any thread may use it. A failure drops the record and is reported, after which its members
/// do nothing.
class SequenceCapture {
public:
  SequenceCapture(Recorder &recorder, Choice choice, StepSite site);

  /// These two enclose a step. Call them with the gate closed, and the second only if the first
  /// returns true.
  bool beforeStep(const Step &step, const StepSite &site) noexcept;
  /// \param name Set if the sequence ends with this step: its name.
  void afterStep(Recorder::Outcome outcome, const std::optional<std::string> &name) noexcept;

  // Call the rest with the gate open.

  /// The program is about to make a call that is no step, and that may read or change memory.
  void noteCall(const char *name) noexcept;
  /// It is about to free that allocation.
  void noteFreeing(Extent extent) noexcept;
  /// Its range has ended. \param call What inside_python.py says of a module's call, or empty.
  void end(const std::string &call) noexcept;
  /// Writes a sequence that has had its last step.
  void commit() noexcept;
  void drop(const std::exception &why) noexcept;

  [[nodiscard]] bool hasHadLastStep() const { return hasHadLastStep_; }
  [[nodiscard]] bool isOver() const { return isOver_; }
  /// Finding the tensors takes too long for every step.
  [[nodiscard]] Interpreter::Detail detailForNextStep() const {
    return hasSteps_ ? Interpreter::Detail::Blocks : Interpreter::Detail::Tensors;
  }

private:
  /// Runs `work` under the lock, and drops the record if that throws.
  template <class Work> void attempt(const Work &work) noexcept;
  /// As attempt(), with the gate closed and the device at hand.
  template <class Work>
  void attemptAlone(std::optional<Interpreter::Detail> detail, const Work &work) noexcept;
  void collectFreedBlocks();
  void expectUnchanged(Scanner &scanner);
  void describe(const Step &step, const DeviceState &state);
  void noteTensors(std::span<const Tensor> tensors);
  void noteTextures(std::span<const TextureObject> textures);
  void write(const std::string &whyIncomplete);

  Recorder *recorder_;
  const Choice choice_;
  const StepSite site_;
  std::atomic<bool> hasSteps_{false};
  std::atomic<bool> hasHadLastStep_{false};
  std::atomic<bool> isOver_{false};

  /// Guards the rest. It is taken after the gate is closed, and never before.
  std::mutex mutex_;
  FreedBlocks freedBlocks_;
  SequenceMemory memory_;
  std::string name_;
  /// The instance's fields, as far as the memory does not give them.
  Json fields_ = Json::object();
  std::set<const Kernel *> kernels_;
  /// What the steps have shown beside the layout of the memory.
  DeviceState described_;
  std::vector<std::string> arguments_;
  /// The number of those before the step that is running.
  std::size_t earlierArguments_ = 0;
  /// The last call since the last step that may have changed memory.
  std::string lastCall_;
};

} // namespace mneme::recorder
