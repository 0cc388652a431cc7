#include "recorder/replace/ChainMatch.hpp"

#include "recorder/Kernel.hpp"

#include <algorithm>

namespace mneme::recorder {

std::vector<GlobalVariable> ChainLaunch::globals() const {
  std::vector<GlobalVariable> all;
  for (const Launch *each : launches)
    std::ranges::move(each->globals(), std::back_inserter(all));
  return all;
}

std::string ChainLaunch::contentsOf(const WatchedGlobal &global) const {
  for (const Launch *each : launches)
    if (std::ranges::count(each->globals(), global.name, &GlobalVariable::name) != 0)
      return each->contentsOf(global);
  return PlainWork::contentsOf(global);
}

std::optional<TextureObject> ChainLaunch::textureWith(std::uint64_t handle) const {
  return launches.front()->textureWith(handle);
}

ChainMatch::ChainMatch(Replacements &replacements) {
  for (const auto &[replacement, verified] : replacements.chains())
    candidates_.push_back({.replacement = replacement, .verified = verified});
}

void ChainMatch::test(Candidate &each, const Step &step, const Grouping &grouping) const {
  const Case &verified = *each.verified;
  const ChainStep &wanted = verified.steps[length_ - 1];
  const auto sizes = std::span(verified.argumentSizes).first(wanted.argumentsSoFar);
  if ((step.kernel != nullptr && step.kernel->digestInChain != wanted.digest) ||
      !std::ranges::equal(parameters_, sizes, {}, &Parameter::size)) {
    each.obstacle = each.replacement->otherCode;
  } else if (grouping != wanted.grouping || (isWhole(each) && !verified.takes(launch_.last))) {
    each.obstacle = each.replacement->otherShape;
  } else {
    try {
      each.obstacle = verified.unmetBy(arguments(), length_ - 1);
    } catch (const std::exception &error) {
      each.obstacle = &each.replacement->tally.leftAlone(error.what());
    }
  }
}

bool ChainMatch::extend(const Step &step, const Grouping &grouping,
                        const std::function<const Launch &()> &lasting) {
  const auto differs = [&](const Candidate &each) {
    return isWhole(each) || !each.verified->steps[length_].isLike(step);
  };
  if (isWhole() || std::ranges::all_of(candidates_, differs))
    return false;
  std::erase_if(candidates_, differs);
  const bool isWorthReading = mayBeReplaced();
  ++length_;
  if (!isWorthReading)
    return true;

  const Launch &work = lasting();
  std::ranges::move(work.arguments(), std::back_inserter(launch_.values));
  if (step.kernel != nullptr) {
    launch_.values.push_back(Step::argumentFor(launch_.last = work.shape()));
    launch_.launches.push_back(&work);
  }
  parameters_ = launch_.parameters();
  for (Candidate &each : candidates_)
    if (each.obstacle == nullptr)
      test(each, step, grouping);
  return true;
}

void ChainMatch::giveUp(std::string_view reason) {
  for (Candidate &each : candidates_)
    if (each.obstacle == nullptr)
      each.obstacle = &each.replacement->tally.leftAlone(reason);
}

void ChainMatch::countAsLeft() const {
  if (length_ > 1) // A first step alone says little, since one kernel may serve many ends.
    ++candidates_.front().replacement->tally.leftMidway;
}

bool ChainMatch::mayBeReplaced() const {
  return std::ranges::count(candidates_, nullptr, &Candidate::obstacle) != 0;
}

// The start of a longer chain that still fits is not taken for a shorter one that does not.
bool ChainMatch::isWhole() const {
  const bool mustFit = mayBeReplaced();
  return length_ != 0 && std::ranges::any_of(candidates_, [&](const Candidate &each) {
           return isWhole(each) && (!mustFit || each.obstacle == nullptr);
         });
}

Tally::Counter *ChainMatch::stillInUse(const Case &verified) const {
  for (const Dropped &each : verified.dropped) {
    const DeviceAddress address{arguments().word(each.pointer)};
    if (std::ranges::none_of(freed_, [&](const auto &freed) {
          const auto &[extent, steps] = freed;
          return steps > each.lastStep && extent.begin <= address && address < extent.end;
        }))
      return each.failures;
  }
  return nullptr;
}

Decision ChainMatch::decide() const {
  Decision nearest;
  bool isNear = false;
  for (const Candidate &each : candidates_) {
    if (!isWhole(each))
      continue;
    Tally::Counter *obstacle =
        each.obstacle != nullptr ? each.obstacle : stillInUse(*each.verified);
    if (obstacle == nullptr)
      return {.replacement = each.replacement,
              .chosen = each.verified,
              .counter = &each.replacement->tally.replaced};
    // The largest case comes last, and says best what is lacking, unless an earlier one fits.
    if (!isNear)
      nearest = {.replacement = each.replacement, .chosen = nullptr, .counter = obstacle};
    isNear |= each.obstacle == nullptr;
  }
  return nearest;
}

bool ChainMatch::isSettled() const {
  return isWhole() && (!mayBeReplaced() || decide().chosen != nullptr);
}

} // namespace mneme::recorder
