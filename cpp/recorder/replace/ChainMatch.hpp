#pragma once

#include "recorder/Step.hpp"
#include "recorder/replace/Replacements.hpp"

namespace mneme::recorder {

/// The steps of a chain so far, as one launch. Its shape is that of the last kernel.
class ChainLaunch final : public PlainWork {
public:
  [[nodiscard]] LaunchShape shape() const override { return last; }
  [[nodiscard]] std::vector<GlobalVariable> globals() const override;
  [[nodiscard]] std::string contentsOf(const WatchedGlobal &global) const override;
  [[nodiscard]] std::optional<TextureObject> textureWith(std::uint64_t handle) const override;

  LaunchShape last{};
  /// The launches among the steps, for their globals. They must outlive this object.
  std::vector<const Launch *> launches;
};

/// Follows work that may be the chain of a replacement, one step at a time.
///
/// It goes on after a step has broken the conditions, so that the summary counts whole chains.
class ChainMatch {
public:
  explicit ChainMatch(Replacements &replacements);

  /// Returns false, and changes nothing, unless a chain goes on with this step.
  /// \param lasting The step's work, in a form that outlives this object. It is asked for only
  /// then.
  bool extend(const Step &step, const Grouping &grouping,
              const std::function<const Launch &()> &lasting);
  /// Whatever comes, the originals run.
  void giveUp(std::string_view reason);
  /// For a chain that is not whole, and never will be.
  void countAsLeft() const;
  /// The program has freed that memory since the last step.
  void noteFreed(Extent extent) { freed_.emplace_back(extent, length_); }

  [[nodiscard]] std::size_t length() const { return length_; }
  [[nodiscard]] bool mayBeReplaced() const;
  [[nodiscard]] bool isWhole() const;
  /// Whether it is whole, and no further free could change the decision.
  [[nodiscard]] bool isSettled() const;
  /// For a whole chain.
  [[nodiscard]] Decision decide() const;
  [[nodiscard]] OriginalArguments arguments() const {
    return {.launch = &launch_, .parameters = parameters_};
  }

private:
  struct Candidate {
    Replacement *replacement;
    const Case *verified;
    /// Set once the originals must run.
    Tally::Counter *obstacle = nullptr;
  };

  [[nodiscard]] bool isWhole(const Candidate &each) const {
    return each.verified->steps.size() == length_;
  }
  /// The counter for the first array that it would drop and that is still in use, or null.
  [[nodiscard]] Tally::Counter *stillInUse(const Case &verified) const;
  void test(Candidate &each, const Step &step, const Grouping &grouping) const;

  std::vector<Candidate> candidates_;
  ChainLaunch launch_;
  std::vector<Parameter> parameters_;
  std::size_t length_ = 0;
  /// Each with the number of steps that came before its free.
  std::vector<std::pair<Extent, std::size_t>> freed_;
};

} // namespace mneme::recorder
