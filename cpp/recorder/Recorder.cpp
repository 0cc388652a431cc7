#include "recorder/Recorder.hpp"

#include "binary/Hash.hpp"
#include "recorder/sequence/Sequences.hpp"

#include <nlohmann/json.hpp>

namespace mneme::recorder {
namespace {

bool isInEnabledScope(const Launch &launch) {
  for (const runtime::Scope &scope : runtime::activeScopes())
    if (scope.kernel == nullptr || launch.isKernelOf(scope))
      return scope.enabled;
  return false;
}

void expectNoObstacle(const Device &device) {
  if (const char *obstacle = device.obstacle())
    throw Obstructed(obstacle);
}

} // namespace

Recorder::Recorder(Config config, std::uint64_t rank, AllocationTable &allocations)
    : config_(std::move(config)), rank_(rank), allocations_(&allocations), fileName_(timedName()),
      report_(config_, fileName_, rank),
      survey_(config_.runDirectory + "/" + fileName_ + ".survey", config_.range.has_value()),
      replacements_(config_, fileName_, report_),
      journal_(config_.recordDirectory + (rank == 0 ? "/" : "/rank" + std::to_string(rank)),
               config_, config_.runDirectory + "/" + fileName_),
      store_(journal_.directory(), config_.reserve, config_.hunts), interpreter_(config_, report_) {
  if (config_.range)
    rangeFilter_.emplace(*config_.range);
  if (config_.sequencePattern && enabled())
    sequences_ = std::make_unique<Sequences>(*this, *config_.sequencePattern);
  if (enabled())
    interpreter_.followPyTorch();
}

Recorder::~Recorder() = default;

std::optional<Counts> Recorder::countsFor(const std::string &name,
                                          const std::string &demangledName) {
  const auto matches = [this](const NamePattern &pattern, const std::string &text) {
    const bool matched = pattern.matches(text);
    if (matched)
      report_.patternMatched(pattern.text());
    return matched;
  };
  if (config_.onlyKernels && !matches(*config_.onlyKernels, demangledName) &&
      !matches(*config_.onlyKernels, name))
    return std::nullopt;
  // Every pattern is tried, so that the summary can name those that match nothing.
  std::optional<Counts> first;
  for (const Override &rule : config_.overrides)
    if (matches(rule.demangledName, demangledName) && !first)
      first = rule.counts;
  return first.value_or(config_.defaults);
}

Kernel &Recorder::kernel(DeviceVendors vendor, const std::string &name,
                         std::shared_ptr<const CodeImage> code) {
  const std::uint64_t hash = Hash().add(name).add(code->hash()).value();
  KernelIdentity identity{.vendor = vendor,
                          .name = name,
                          .demangledName = demangle(name),
                          .code = std::move(code),
                          .staticHash = hash};
  const std::optional<Counts> counts = countsFor(name, identity.demangledName);
  std::unique_ptr<Candidates> candidates = replacements_.candidatesFor(name, *identity.code);
  std::unique_lock lock(mutex_);
  const auto [entry, isNew] = kernels_.try_emplace(hash, std::move(identity), counts,
                                                   config_.keepRepeats, std::move(candidates));
  Kernel &kernel = entry->second;
  if (isNew)
    replacements_.noteStepsOf(kernel);
  lock.unlock();
  reportTotals();
  interpreter_.followPyTorch(); // It may have been imported after CUDA had started.
  return kernel;
}

Kernel &Recorder::sequenceNamed(DeviceVendors vendor, const std::string &name, std::uint64_t kind) {
  const std::uint64_t hash =
      Hash().add("sequence").add(static_cast<std::uint64_t>(vendor)).add(name).add(kind).value();
  const std::scoped_lock lock(mutex_);
  if (const auto known = kernels_.find(hash); known != kernels_.end())
    return known->second;
  KernelIdentity identity{
      .vendor = vendor, .name = name, .demangledName = name, .code = nullptr, .staticHash = hash};
  const auto counts = config_.isThrough ? config_.defaults : countsFor(name, name);
  return kernels_.try_emplace(hash, std::move(identity), counts, config_.keepRepeats, nullptr)
      .first->second;
}

std::optional<Choice> Recorder::chooseSequence(Kernel &sequence, const Launch &launch,
                                               std::uint64_t first) {
  const Configuration configuration{
      .shape = launch.shape(), .ruleChanges = allocations_->ruleChanges(), .scalars = first};
  if (const auto claim =
          sequence.selector.admit(configuration, obstacleTo(sequence, launch, false), 0))
    return Choice{.kernel = &sequence, .claim = *claim, .sample = std::nullopt};
  return std::nullopt;
}

LaunchOrigin Recorder::originOf(const Launch &launch) {
  LaunchOrigin origin = LaunchOrigin::of(launch);
  if (config_.followsLines)
    origin.frames = interpreter_.ask(Interpreter::Detail::Frames).frames;
  return origin;
}

Survey::Ticket Recorder::countInSurvey(Kernel &kernel, const Launch &launch, const void *stream,
                                       std::string_view obstacle) {
  const LaunchOrigin origin = originOf(launch);
  if (rangeFilter_ && !rangeFilter_->matches(origin))
    return Survey::LeftOut;
  const auto [ticket, number] =
      survey_.submitted(kernel, launch.shape(), kernel.scalars.fingerprint(launch, *allocations_),
                        origin, obstacle.empty());
  if (obstacle.empty()) {
    survey_.chains.submitted(kernel, launch, number, stream, *allocations_);
  } else {
    survey_.noteObstacle(kernel.identity.name, obstacle);
    survey_.chains.endAll();
  }
  return ticket;
}

std::optional<PassedOver> Recorder::obstacleTo(const Kernel &kernel, const Launch &launch,
                                               bool isSample) {
  if (kernel.selector.isExcluded())
    return PassedOver::Name;
  if (hasOffender_)
    return PassedOver::AfterOffender;
  if (rangeFilter_ && !rangeFilter_->matches(originOf(launch)))
    return PassedOver::Range;
  if (config_.isReplacing() ? !isSample : config_.scoped && !isInEnabledScope(launch))
    return PassedOver::Scope;
  return std::nullopt;
}

std::optional<Choice> Recorder::choose(Kernel &kernel, const Launch &launch,
                                       std::optional<Sample> sample) noexcept {
  if (config_.isReplacing() && (config_.samples == 0 || !kernel.candidates))
    return std::nullopt;
  if (!kernel.selector.isExcluded())
    kernel.watch.note(launch);
  try {
    const std::optional<PassedOver> obstacle = obstacleTo(kernel, launch, sample.has_value());
    const bool needsScalars = config_.distinctArguments ? !kernel.selector.isExcluded()
                                                        : !obstacle && !config_.keepRepeats;
    const std::uint64_t scalars =
        needsScalars ? kernel.scalars.fingerprint(launch, *allocations_) : 0;
    if (const auto claim =
            kernel.selector.admit({.shape = launch.shape(),
                                   .ruleChanges = allocations_->ruleChanges(),
                                   .scalars = config_.distinctArguments ? scalars : 0},
                                  obstacle, scalars))
      return Choice{.kernel = &kernel, .claim = *claim, .sample = std::move(sample)};
  } catch (const std::exception &error) {
    report_.dropped(kernel.identity.demangledName, error.what());
  }
  return std::nullopt;
}

void Recorder::drop(const Choice &choice, const std::exception &why) noexcept {
  if (hasOffender_) { // After a fault nothing can be captured, and nothing more is wanted.
    choice.kernel->selector.dismiss(PassedOver::AfterOffender);
    return;
  }
  const bool wasCostly = dynamic_cast<const Obstructed *>(&why) == nullptr;
  report_.dropped(choice.kernel->identity.demangledName, why.what(),
                  choice.kernel->selector.giveBack(choice.claim, wasCostly));
}

void Recorder::dropByName(const std::string &name, std::string_view why) noexcept {
  if (config_.isReplacing()) {
    replacements_.leaveAlone(name, why);
    return;
  }
  try {
    if (config_.survey)
      survey_.noteObstacle(name, why);
    const std::scoped_lock lock(mutex_);
    const auto [entry, isNew] = droppedNames_.try_emplace(name);
    std::optional<std::string> &shown = entry->second;
    if (isNew && !countsFor(name, shown.emplace(demangle(name))))
      shown.reset();
    if (shown)
      report_.dropped(*shown, why);
  } catch (const std::exception &) {
    report_.dropped(name, why);
  }
}

ClosedGate Recorder::closeGate() {
  const bool closed = gate_.close(gateIsJammed_ ? PatienceAfterTimeout : config_.captureTimeout);
  gateIsJammed_ = !closed;
  if (!closed)
    throw StillRunning("another thread's copy, free or launch", config_.captureTimeout);
  return ClosedGate(&gate_);
}

ClosedGate Recorder::closeGate(const Device &device, std::optional<Interpreter::Detail> detail) {
  expectNoObstacle(device);
  // The holder of the GIL may come to wait at the gate, so the interpreter is asked first.
  PythonState python = detail ? interpreter_.ask(*detail) : PythonState();
  ClosedGate gate = closeGate();
  expectNoObstacle(device);
  python_ = std::move(python);
  return gate;
}

// Finding the tensors takes too long for every launch of a hunt.
ClosedGate Recorder::closeGate(const Device &device) {
  return closeGate(device,
                   config_.hunts ? Interpreter::Detail::Blocks : Interpreter::Detail::Tensors);
}

std::unique_ptr<Capture> Recorder::capture(const Choice &choice, const Launch &launch,
                                           Device &device) noexcept {
  try {
    return std::make_unique<Capture>(*this, choice, launch, device);
  } catch (const std::exception &error) {
    drop(choice, error);
    return nullptr;
  }
}

std::unique_ptr<Capture> Recorder::beginCapture(Kernel &kernel, const Launch &launch,
                                                Device &device,
                                                std::optional<Sample> sample) noexcept {
  const std::optional<Choice> choice = choose(kernel, launch, std::move(sample));
  if (!choice)
    return nullptr;
  try {
    ClosedGate gate = closeGate(device);
    auto capture = std::make_unique<Capture>(*this, *choice, launch, device);
    capture->hold(std::move(gate));
    return capture;
  } catch (const std::exception &error) {
    drop(*choice, error);
    return nullptr;
  }
}

void Recorder::awaitWork(Device &device, Outcome outcome) {
  if (outcome == Outcome::Threw)
    throw KernelFailed("the kernel threw an exception");
  if (outcome == Outcome::ReleasedMemory)
    throw Obstructed("the kernel released memory");
  try {
    device.synchronize();
  } catch (const StillRunning &) {
    throw StillRunning("the kernel", config_.captureTimeout);
  } catch (const Obstructed &) {
    throw;
  } catch (const std::exception &error) {
    report_.faultIsRecorded();
    throw KernelFailed(std::string("the kernel faulted (") + error.what() + ")");
  }
}

Json Recorder::awaitKernel(const Capture &capture, Outcome outcome) {
  awaitWork(capture.device(), outcome);
  Json fields = Json::object();
  if (const auto time = capture.device().takeKernelTime())
    fields["Nanoseconds"] = time->count();
  return fields;
}

void Recorder::keep(const Choice &choice, const Journal::Instance &instance) {
  hasOffender_ = config_.hunts;
  choice.kernel->hasRecords = true;
  choice.kernel->selector.bind(choice.claim, instance.prologue);
}

void Recorder::withdraw(const Capture &capture) {
  journal_.remove(capture.instance());
  report_.withdrawn(capture.instance().bytes);
  if (config_.hunts && !hasOffender_)
    store_.forgetSnapshots();
}

bool Recorder::endCapture(std::unique_ptr<Capture> capture, Outcome outcome) noexcept try {
  if (outcome == Outcome::Refused) {
    drop(capture->choice(), Obstructed("the driver refused the launch"));
    withdraw(*capture);
    return false;
  }
  bool isKept = !config_.hunts;
  if (isKept)
    keep(capture->choice(), capture->instance());
  try {
    Json fields = awaitKernel(*capture, outcome);
    if (!isKept && config_.huntsNan && !hasOffender_ && capture->hasMadeNan(fields)) {
      isKept = true;
      keep(capture->choice(), capture->instance());
    }
    if (isKept) {
      capture->commitEpilogue(fields);
      return true;
    }
  } catch (const std::exception &error) {
    if (!isKept && (hasOffender_ || dynamic_cast<const KernelFailed *>(&error) == nullptr)) {
      drop(capture->choice(), error);
      withdraw(*capture);
      return false;
    }
    if (!isKept)
      keep(capture->choice(), capture->instance());
    if (!config_.hunts || isKept) // To a hunt, a fault is a result and no problem.
      report_.problem(std::string("a record has no epilogue: ") + error.what());
    journal_.abandon(capture->instance(), error.what());
    return false;
  }
  capture->choice().kernel->selector.dismiss(hasOffender_ ? PassedOver::AfterOffender
                                                          : PassedOver::Innocent);
  withdraw(*capture);
  return true;
} catch (const std::exception &error) {
  report_.warn(error.what());
  return false;
}

void Recorder::reportTotals() {
  const std::scoped_lock lock(mutex_);
  LaunchTotals sum;
  std::map<std::string, std::uint64_t> withOtherScalars;
  for (const auto &[hash, kernel] : kernels_) {
    const LaunchTotals totals = kernel.selector.totals();
    sum.launches += totals.launches;
    for (std::size_t reason = 0; reason < PassedOverReasons; ++reason)
      sum.passedOver.at(reason) += totals.passedOver.at(reason);
    if (totals.withOtherScalars != 0)
      withOtherScalars[kernel.identity.demangledName] += totals.withOtherScalars;
  }
  report_.setTotals(kernels_.size(), sum, std::move(withOtherScalars));
}

void Recorder::finish() noexcept {
  if (sequences_)
    sequences_->finish();
  reportTotals();
  const std::scoped_lock lock(mutex_);
  for (const auto &[hash, kernel] : kernels_) {
    try {
      if (kernel.hasRecords)
        journal_.addCounts(kernel.identity, kernel.selector.totals().launches,
                           kernel.selector.occurrences(), kernel.watch.changes());
    } catch (const std::exception &error) {
      report_.warn(error.what());
    }
  }
  try {
    survey_.finish();
  } catch (const std::exception &error) {
    report_.problem(error.what());
  }
  replacements_.save();
  report_.finished();
}

} // namespace mneme::recorder
