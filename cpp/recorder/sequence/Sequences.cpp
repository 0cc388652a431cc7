#include "recorder/sequence/Sequences.hpp"

#include "binary/Hash.hpp"
#include "recorder/sequence/SequenceCapture.hpp"

#include <algorithm>
#include <cctype>
#include <unistd.h>

namespace mneme::recorder {
namespace {

/// Such as "add" for "void ns::add<int>(int*)".
std::string bareNameOf(const Kernel &kernel) {
  constexpr std::string_view Anonymous = "(anonymous namespace)";
  std::string name = kernel.identity.demangledName;
  for (std::size_t at = 0; (at = name.find(Anonymous)) != std::string::npos;)
    name.erase(at, Anonymous.size());
  name.resize(std::min(name.find_first_of("<("), name.size()));
  return name.substr(name.find_last_of(" :") + 1);
}

/// "step 12" becomes "step #", since each call would otherwise have a record of its own. A number
/// within a word stays, as in "Conv2d".
std::string withoutCounters(std::string_view name) {
  std::string result;
  for (const char each : name) {
    const auto last = static_cast<unsigned char>(result.empty() ? ' ' : result.back());
    if (std::isdigit(static_cast<unsigned char>(each)) == 0 || std::isalnum(last) != 0)
      result += each;
    else if (last != '#')
      result += '#';
  }
  return result;
}

} // namespace

void OpenStep::end(Recorder::Outcome outcome) const {
  turn.capture->afterStep(outcome, turn.ending);
}

Sequences::Sequences(Recorder &recorder, const NamePattern &pattern)
    : recorder_(&recorder), filter_(pattern), pattern_(pattern.text()), owner_(::getpid()) {
  if (!recorder.config().isThrough)
    listenToRanges(this);
}

Sequences::~Sequences() { listenToRanges(nullptr); }

Sequences::Run Sequences::start(const std::string &name, std::uint64_t kind, const Step &step,
                                const StepSite &site) {
  Kernel &selecting = recorder_->sequenceNamed(site.vendor, name, kind);
  // Its later steps are not known yet, so the first tells it from a repeat.
  Hash first;
  first.add(step.kernel != nullptr ? step.kernel->identity.staticHash : 0);
  if (step.kernel == nullptr)
    first.add(step.arguments().back());
  else if (recorder_->config().distinctArguments)
    first.add(step.kernel->scalars.fingerprint(*step.work, recorder_->allocations()));
  Run run{.capture = nullptr, .thread = std::this_thread::get_id(), .firstName = name};
  if (const auto choice = recorder_->chooseSequence(selecting, *step.work, first.value()))
    run.capture = std::make_shared<SequenceCapture>(*recorder_, *choice, site);
  return run;
}

std::optional<Turn> Sequences::admitToRange(const Step &step, const StepSite &site) {
  for (const Range &range : openRanges()) {
    const std::string name = plainNameOf(range);
    if (!filter_.matches(name))
      continue;
    const std::scoped_lock lock(mutex_);
    auto run = runs_.find({range.number, 0});
    if (run == runs_.end())
      run = runs_.insert({{range.number, 0}, start(withoutCounters(name), 0, step, site)}).first;
    if (const auto &capture = run->second.capture; capture && !capture->isOver())
      return Turn{.capture = capture, .ending = std::nullopt};
    break;
  }
  return std::nullopt;
}

std::optional<Turn> Sequences::admitToStream(const Step &step, const StepSite &site) {
  const std::array key{toInteger(addressOf(site.context)), toInteger(addressOf(site.stream))};
  const Kernel *kernel = step.kernel;
  const std::scoped_lock lock(mutex_);
  if (const auto run = runs_.find(key); run != runs_.end() && !run->second.capture->isOver()) {
    Turn turn{.capture = run->second.capture, .ending = std::nullopt};
    if (kernel != nullptr && (filter_.matches(kernel->identity.demangledName) ||
                              filter_.matches(kernel->identity.name))) {
      turn.ending = run->second.firstName + " ... " + bareNameOf(*kernel);
      runs_.insert({{toInteger(addressOf(turn.capture.get())), 0}, run->second});
      runs_.erase(run);
    }
    return turn;
  }
  if (kernel == nullptr || kernel->selector.isExcluded())
    return std::nullopt;
  const std::uint64_t kind = Hash().add(kernel->identity.staticHash).add(pattern_).value();
  const Run run = start(bareNameOf(*kernel), kind, step, site);
  if (!run.capture)
    return std::nullopt;
  runs_.insert_or_assign(key, run);
  return Turn{.capture = run.capture, .ending = std::nullopt};
}

std::optional<Turn> Sequences::admit(const Step &step, const StepSite &site) noexcept try {
  commitEnded();
  std::optional<Turn> turn =
      recorder_->config().isThrough ? admitToStream(step, site) : admitToRange(step, site);
  for (const Run &run : recorded())
    if (run.thread == std::this_thread::get_id() && (!turn || turn->capture != run.capture))
      run.capture->noteCall("work in another stream");
  return turn;
} catch (const std::exception &error) {
  recorder_->report().dropped("a sequence", error.what());
  return std::nullopt;
}

std::unique_ptr<OpenStep> Sequences::begin(const Step &step, const StepSite &site) noexcept {
  const std::optional<Turn> turn = admit(step, site);
  if (!turn)
    return nullptr;
  try {
    auto open = std::make_unique<OpenStep>(
        recorder_->closeGate(*site.device, turn->capture->detailForNextStep()), *turn);
    if (turn->capture->beforeStep(step, site))
      return open;
  } catch (const std::exception &error) {
    turn->capture->drop(error);
  }
  return nullptr;
}

std::vector<Sequences::Run> Sequences::recorded() {
  const std::scoped_lock lock(mutex_);
  if (recorder_->config().isThrough)
    std::erase_if(runs_, [](const auto &each) { return each.second.capture->isOver(); });
  std::vector<Run> found;
  for (const auto &[key, run] : runs_)
    if (run.capture && !run.capture->isOver())
      found.push_back(run);
  return found;
}

void Sequences::commitEnded() {
  for (const Run &run : recorded())
    if (run.capture->hasHadLastStep())
      run.capture->commit();
}

void Sequences::noteCall(const char *name, bool touchesMemory) noexcept {
  commitEnded();
  for (const Run &run : touchesMemory ? recorded() : std::vector<Run>())
    run.capture->noteCall(name);
}

void Sequences::noteFreeing(Extent extent) noexcept {
  for (const Run &run : recorded())
    run.capture->noteFreeing(extent);
}

void Sequences::finish() noexcept {
  commitEnded();
  const Config &config = recorder_->config();
  const std::runtime_error why(config.isThrough ? "no kernel that matches --through followed it"
                                                : "the program ended before its range did");
  for (const Run &run : recorded())
    run.capture->drop(why);
}

bool Sequences::awaits(std::uint64_t range) noexcept {
  if (::getpid() != owner_)
    return false;
  const std::scoped_lock lock(mutex_);
  const auto run = runs_.find({range, 0});
  return run != runs_.end() && run->second.capture && !run->second.capture->isOver();
}

void Sequences::rangeEnded(std::uint64_t range, const std::string &call) noexcept {
  if (::getpid() != owner_)
    return;
  std::unique_lock lock(mutex_);
  const auto run = runs_.extract({range, 0});
  lock.unlock();
  if (run && run.mapped().capture)
    run.mapped().capture->end(call);
}

} // namespace mneme::recorder
