#include "recorder/select/Selector.hpp"

#include <utility>

namespace mneme::recorder {
namespace {

/// A kernel gets this many costly attempts, or one for each of its slots if that is more.
constexpr std::uint64_t LeastAttempts = 3;

} // namespace

std::optional<PassedOver> Selector::judge(const Claim &claim, std::optional<PassedOver> obstacle,
                                          std::uint64_t scalars) {
  if (!counts_)
    return PassedOver::Name;
  const auto earlier = claimed_.find(claim.configuration);
  if (earlier != claimed_.end())
    ++earlier->second.occurrences;
  if (obstacle == PassedOver::Range)
    return obstacle;
  if (const std::uint64_t number = inRange_++;
      number < counts_->skip || (number - counts_->skip) % counts_->every != 0)
    return PassedOver::Count;
  if (obstacle)
    return obstacle;
  if (earlier != claimed_.end()) {
    ++earlier->second.repeatsPassedOver;
    earlier->second.withOtherScalars += scalars != earlier->second.scalars ? 1 : 0;
    return PassedOver::Repeat;
  }
  if (slotsUsed_ >= counts_->maxRecords) {
    crowdedOut_ += unsettledClaims_ != 0 ? 1 : 0;
    return PassedOver::Limit;
  }
  if (costlyFailures_ >= std::max(counts_->maxRecords, LeastAttempts))
    return PassedOver::Failures;
  return std::nullopt;
}

std::optional<Selector::Claim> Selector::admit(const Configuration &configuration,
                                               std::optional<PassedOver> obstacle,
                                               std::uint64_t scalars) {
  const std::scoped_lock lock(mutex_);
  const Claim claim{.configuration = configuration, .launchNumber = totals_.launches++};
  if (const auto reason = judge(claim, obstacle, scalars)) {
    ++totals_.passedOver.at(static_cast<std::size_t>(*reason));
    return std::nullopt;
  }
  if (!keepRepeats_)
    claimed_[configuration].scalars = scalars;
  ++slotsUsed_;
  ++unsettledClaims_;
  return claim;
}

std::uint64_t Selector::giveBack(const Claim &claim, bool wasCostly) {
  const std::scoped_lock lock(mutex_);
  const auto claimed = claimed_.extract(claim.configuration);
  const std::uint64_t repeats = claimed ? claimed.mapped().repeatsPassedOver : 0;
  totals_.passedOver.at(static_cast<std::size_t>(PassedOver::Repeat)) -= repeats;
  totals_.passedOver.at(static_cast<std::size_t>(PassedOver::Limit)) -= crowdedOut_;
  --slotsUsed_;
  --unsettledClaims_;
  costlyFailures_ += wasCostly ? 1 : 0;
  return 1 + repeats + std::exchange(crowdedOut_, 0);
}

void Selector::dismiss(PassedOver why) {
  const std::scoped_lock lock(mutex_);
  ++totals_.passedOver.at(static_cast<std::size_t>(why));
  --slotsUsed_;
  --unsettledClaims_;
}

void Selector::bind(const Claim &claim, const std::string &instance) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = claimed_.find(claim.configuration); found != claimed_.end())
    found->second.instance = instance;
  if (--unsettledClaims_ == 0)
    crowdedOut_ = 0;
}

LaunchTotals Selector::totals() const {
  const std::scoped_lock lock(mutex_);
  LaunchTotals totals = totals_;
  for (const auto &[configuration, claimed] : claimed_)
    totals.withOtherScalars += claimed.withOtherScalars;
  return totals;
}

std::map<std::string, std::uint64_t> Selector::occurrences() const {
  const std::scoped_lock lock(mutex_);
  std::map<std::string, std::uint64_t> result;
  for (const auto &[configuration, claimed] : claimed_)
    if (!claimed.instance.empty())
      result[claimed.instance] = claimed.occurrences;
  return result;
}

} // namespace mneme::recorder
