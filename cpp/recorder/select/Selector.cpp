#include "recorder/select/Selector.hpp"

namespace mneme::recorder {

std::optional<PassedOver> Selector::judge(const Claim &claim, bool inScope) {
  if (!counts_)
    return PassedOver::Name;
  const auto earlier = claimed_.find(claim.configuration);
  if (earlier != claimed_.end())
    ++earlier->second.occurrences;
  if (claim.launchNumber < counts_->skip ||
      (claim.launchNumber - counts_->skip) % counts_->every != 0)
    return PassedOver::Count;
  if (!inScope)
    return PassedOver::Scope;
  if (earlier != claimed_.end())
    return PassedOver::Repeat;
  if (slotsUsed_ >= counts_->maxRecords)
    return PassedOver::Limit;
  return std::nullopt;
}

std::optional<Selector::Claim> Selector::admit(const Configuration &configuration, bool inScope) {
  const std::scoped_lock lock(mutex_);
  const Claim claim{.configuration = configuration, .launchNumber = totals_.launches++};
  if (const auto reason = judge(claim, inScope)) {
    ++totals_.passedOver.at(static_cast<std::size_t>(*reason));
    return std::nullopt;
  }
  if (!keepRepeats_)
    claimed_.emplace(configuration, Claimed{});
  ++slotsUsed_;
  return claim;
}

void Selector::giveBack(const Claim &claim) {
  const std::scoped_lock lock(mutex_);
  claimed_.erase(claim.configuration);
  --slotsUsed_;
}

void Selector::bind(const Claim &claim, std::uint64_t instance) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = claimed_.find(claim.configuration); found != claimed_.end())
    found->second.instance = instance;
}

LaunchTotals Selector::totals() const {
  const std::scoped_lock lock(mutex_);
  return totals_;
}

std::map<std::uint64_t, std::uint64_t> Selector::occurrences() const {
  const std::scoped_lock lock(mutex_);
  std::map<std::uint64_t, std::uint64_t> result;
  for (const auto &[configuration, claimed] : claimed_)
    if (claimed.instance)
      result[*claimed.instance] = claimed.occurrences;
  return result;
}

} // namespace mneme::recorder
