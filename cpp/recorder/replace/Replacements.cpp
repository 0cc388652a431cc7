#include "recorder/replace/Replacements.hpp"

#include "recorder/Kernel.hpp"
#include "snapshot/FileDescriptor.hpp"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

namespace mneme::recorder {

void Decision::leaveAlone(std::string_view reason) {
  if (std::exchange(chosen, nullptr) != nullptr)
    counter = &replacement->tally.leftAlone(reason);
}

void Candidates::add(Replacement &replacement, const Case &verified) {
  cases_.emplace_back(&replacement, &verified);
}

void Candidates::learnParameters(const Launch &launch) {
  std::vector<Parameter> found = launch.parameters();
  for (const auto &[replacement, each] : cases_)
    if (!std::ranges::equal(found, each->argumentSizes, {}, &Parameter::size))
      throw std::runtime_error("its parameters are not the recorded ones");
  const std::scoped_lock lock(mutex_);
  if (!knowsParameters_)
    parameters_ = std::move(found);
  knowsParameters_ = true;
}

Decision Candidates::chosen(Replacement &replacement, const Case &verified,
                            const OriginalArguments &arguments) const {
  Decision decision{
      .replacement = &replacement, .chosen = &verified, .counter = &replacement.tally.replaced};
  if (notesScalars_) {
    decision.scalars.push_back(&verified - replacement.cases.data());
    for (const ArgumentPart &each : verified.free)
      decision.scalars.push_back(arguments.word(each));
  }
  return decision;
}

Decision Candidates::decide(const Launch &launch, const Grouping &grouping) {
  if (cases_.empty())
    return {.replacement = first_, .chosen = nullptr, .counter = first_->otherCode};
  if (!knowsParameters_)
    learnParameters(launch);
  const LaunchShape shape = launch.shape();
  const OriginalArguments arguments = argumentsOf(launch);
  Replacement *first = cases_.front().first;
  Decision nearest{.replacement = first, .chosen = nullptr, .counter = first->otherShape};
  for (const auto &[replacement, each] : cases_) {
    if (!each->takes(shape) || each->grouping != grouping)
      continue;
    Tally::Counter *obstacle = each->unmetBy(arguments);
    if (obstacle == nullptr)
      return chosen(*replacement, *each, arguments);
    // The largest case comes last, and its conditions say best what the launch lacks.
    if (nearest.counter == first->otherShape || nearest.replacement == replacement)
      nearest = {.replacement = replacement, .chosen = nullptr, .counter = obstacle};
  }
  return nearest;
}

Decision Candidates::leftAlone(std::string_view reason) const {
  return {.replacement = first_, .chosen = nullptr, .counter = &first_->tally.leftAlone(reason)};
}

Replacements::Replacements(const Config &config, const std::string &name, Report &report)
    : path_(config.runDirectory + "/" + name + ".replaced"), samples_(config.samples),
      report_(&report) {
  for (const Json &entry : Json::parse(config.replacements)) {
    Replacement &replacement = all_.emplace_back();
    replacement.index = all_.size() - 1;
    replacement.kernelName = bytesIn(entry.at("kernel"));
    replacement.title = entry.at("title");
    Tally &tally = replacement.tally;
    replacement.otherCode = &tally.leftAlone(entry.at("other_code").get<std::string>());
    replacement.otherShape = &tally.leftAlone(entry.at("other_shape").get<std::string>());
    for (const Json &each : entry.at("cases"))
      replacement.cases.emplace_back(each, config.runDirectory, tally);
    for (const Case &each : replacement.cases)
      if (!each.steps.empty())
        chains_.emplace_back(&replacement, &each);
  }
}

std::unique_ptr<Candidates> Replacements::candidatesFor(const std::string &name,
                                                        const CodeImage &code) {
  std::unique_ptr<Candidates> found;
  for (Replacement &replacement : all_) {
    if (replacement.kernelName != name || !replacement.cases.front().steps.empty())
      continue;
    if (!found)
      found = std::make_unique<Candidates>(replacement, samples_ != 0);
    const std::uint64_t digest = code.digestOfCode(name);
    for (const Case &each : replacement.cases)
      if (each.recordedDigest == digest)
        found->add(replacement, each);
  }
  return found;
}

void Replacements::noteStepsOf(Kernel &kernel) const {
  const std::string &name = kernel.identity.name;
  for (const auto &[replacement, each] : chains_) {
    if (kernel.digestInChain == 0 && std::ranges::count(each->steps, name, &ChainStep::kernel) != 0)
      kernel.digestInChain = kernel.identity.code->digestOfCode(name);
    kernel.startsChain |= each->steps.front().kernel == name;
  }
}

void Replacements::leaveAlone(const std::string &name, std::string_view reason) noexcept {
  if (const auto found = std::ranges::find(all_, name, &Replacement::kernelName);
      found != all_.end())
    count({.replacement = &*found, .chosen = nullptr, .counter = &found->tally.leftAlone(reason)});
}

Tally::Counter &Replacements::cannotLoad(Replacement &replacement, std::string_view why) {
  report_->warn("the replacement of " + replacement.title +
                " cannot be loaded, so the original runs: " + std::string(why));
  return replacement.tally.leftAlone("the replacement cannot be loaded");
}

Ending Replacements::failed(Replacement &replacement, const std::string &why, bool hasStartedWork) {
  Tally &tally = replacement.tally;
  --tally.replaced;
  const std::string start = "the replacement of " + replacement.title + " failed";
  if (hasStartedWork) {
    ++tally.broken;
    report_->warn(start + " after it had started work, so the launch fails: " + why);
    save();
    return Ending::Broken;
  }
  if (tally.leftAlone(why)++ == 0) {
    report_->warn(start + ", so the original runs: " + why);
    save();
  }
  return Ending::Declined;
}

bool Replacements::haveLaunchers() const {
  return std::ranges::any_of(all_, [](const Replacement &each) {
    return std::ranges::any_of(each.cases, &Case::isLauncher);
  });
}

std::optional<Sample> Replacements::count(const Decision &decision) noexcept try {
  if (decision.counter == nullptr)
    return std::nullopt;
  const std::uint64_t number = decision.counter->fetch_add(1, std::memory_order_relaxed);
  if (std::has_single_bit(number + 1))
    save();
  if (samples_ == 0 || decision.chosen == nullptr || !decision.chosen->steps.empty())
    return std::nullopt;
  Tally::Counter &next = decision.replacement->tally.nextSample;
  std::uint64_t due = next;
  const std::uint64_t gap = std::max<std::uint64_t>(1, number / samples_);
  const bool isDue = number >= due && next.compare_exchange_strong(due, number + gap);
  if (!decision.replacement->tally.noteScalars(decision.scalars, samples_) && !isDue)
    return std::nullopt;
  return Sample{
      .replacement = decision.replacement->index, .number = number, .scalars = decision.scalars};
} catch (const std::exception &) {
  return std::nullopt;
}

void Replacements::save() noexcept {
  try {
    const std::scoped_lock lock(saving_);
    Json tallies = Json::array();
    for (const Replacement &each : all_)
      tallies.push_back({{"replaced", each.tally.replaced.load()},
                         {"broken", each.tally.broken.load()},
                         {"bound_by_launches", each.tally.boundByLaunches.load()},
                         {"left_midway", each.tally.leftMidway.load()},
                         {"left_alone", each.tally.reasons()},
                         {"scalar_sets", each.tally.scalarSets()}});
    // It is written in place, so it must cover the text before it.
    std::string text = tallies.dump(-1, ' ', false, Json::error_handler_t::replace);
    text.resize(savedSize_ = std::max(savedSize_, text.size()), ' ');
    if (!all_.empty())
      writeAt(FileDescriptor(path_, O_WRONLY | O_CREAT).get(), text, 0, path_);
  } catch (const std::exception &error) {
    report_->problem(std::string("the launches cannot be counted: ") + error.what());
  }
}

} // namespace mneme::recorder
