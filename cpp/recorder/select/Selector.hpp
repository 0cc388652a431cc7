#pragma once

#include "recorder/Config.hpp"
#include "recorder/Vendor.hpp"

#include <map>
#include <mutex>
#include <optional>

namespace mneme::recorder {

/// Launches with equal configurations are repeats of each other.
struct Configuration {
  LaunchShape shape;
  /// How often the application has given an annotated pointer a different rule.
  std::uint64_t ruleChanges;
  /// The fingerprint of the scalar arguments under `--distinct-args`, and otherwise 0.
  std::uint64_t scalars = 0;

  auto operator<=>(const Configuration &) const = default;
};

/// Why the policy passes over a launch.
enum class PassedOver : std::uint8_t {
  Name,
  Count,
  Scope,
  Repeat,
  Limit,
  Failures,
  Range,
  Innocent,
  AfterOffender
};
constexpr std::size_t PassedOverReasons = 9;

struct LaunchTotals {
  std::uint64_t launches = 0;
  std::array<std::uint64_t, PassedOverReasons> passedOver{};
  /// The repeats whose scalar arguments were not those of the launch that they repeat.
  std::uint64_t withOtherScalars = 0;
};

/// Applies the policy to the launches of one kernel. Any thread may use it.
class Selector {
public:
  /// The right to make one of the kernel's limited number of records, which is called a slot.
  struct Claim {
    Configuration configuration;
    std::uint64_t launchNumber;
  };

  /// \param counts Unset if the kernel's name excludes it.
  Selector(std::optional<Counts> counts, bool keepRepeats)
      : counts_(counts), keepRepeats_(keepRepeats) {}

  [[nodiscard]] bool isExcluded() const { return !counts_; }
  /// Counts the launch, and claims a slot if it is to be recorded. A claim must go to giveBack(),
  /// to dismiss() or to bind().
  /// \param obstacle Set if the launch is not eligible, whatever the counts say.
  /// \param scalars The fingerprint of its scalar arguments.
  std::optional<Claim> admit(const Configuration &configuration, std::optional<PassedOver> obstacle,
                             std::uint64_t scalars);
  /// Frees the slot of a launch that a hunt does not keep. A hunt keeps repeats.
  void dismiss(PassedOver why);
  /// Frees the slot of a launch that was not recorded after all, for a later one. Returns how many
  /// launches that loses: itself, and those that were passed over in its favour.
  ///
  /// \param wasCostly Whether the attempt stalled the program. After a few of those the kernel is
  /// given up, since trying on every launch would cripple the program.
  std::uint64_t giveBack(const Claim &claim, bool wasCostly);
  /// Names the instance that repeats of the claim's configuration count towards.
  void bind(const Claim &claim, const std::string &instance);

  [[nodiscard]] LaunchTotals totals() const;
  /// For each bound instance, how often its configuration was launched, counting from the recorded
  /// launch.
  [[nodiscard]] std::map<std::string, std::uint64_t> occurrences() const;

private:
  struct Claimed {
    std::string instance; ///< Empty until it is bound.
    std::uint64_t occurrences = 1;
    std::uint64_t repeatsPassedOver = 0;
    std::uint64_t scalars = 0;
    std::uint64_t withOtherScalars = 0;
  };

  std::optional<PassedOver> judge(const Claim &claim, std::optional<PassedOver> obstacle,
                                  std::uint64_t scalars);

  std::optional<Counts> counts_;
  bool keepRepeats_;
  mutable std::mutex mutex_; ///< Guards the rest.
  LaunchTotals totals_;
  /// Skipping counts only the launches that `--range` lets through.
  std::uint64_t inRange_ = 0;
  std::uint64_t slotsUsed_ = 0;
  std::uint64_t unsettledClaims_ = 0;
  /// The launches that found no slot while a claim was unsettled.
  std::uint64_t crowdedOut_ = 0;
  std::uint64_t costlyFailures_ = 0;
  std::map<Configuration, Claimed> claimed_;
};

} // namespace mneme::recorder
