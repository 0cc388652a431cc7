#include "recorder/sequence/SequenceCapture.hpp"

#include "mneme/MnemeSnapshotFormat.hpp"

#include <algorithm>

namespace mneme::recorder {
namespace {

/// Each step digests all of the sequence's memory twice.
constexpr std::size_t MostSteps = 1024;
constexpr std::array KindsOfStep{"launch", "copy", "fill"};

Snapshot snapshotOf(Manifest manifest, const std::vector<std::string> &arguments) {
  manifest.args = arguments;
  Snapshot snapshot;
  snapshot.manifest = std::make_shared<const Manifest>(std::move(manifest));
  return snapshot;
}

} // namespace

SequenceCapture::SequenceCapture(Recorder &recorder, Choice choice, StepSite site)
    : recorder_(&recorder), choice_(std::move(choice)), site_(std::move(site)),
      memory_(recorder.store()), name_(choice_.kernel->identity.name) {}

void SequenceCapture::drop(const std::exception &why) noexcept {
  if (!isOver_.exchange(true))
    recorder_->drop(choice_, why);
}

template <class Work> void SequenceCapture::attempt(const Work &work) noexcept {
  try {
    const std::scoped_lock lock(mutex_);
    if (!isOver_)
      work();
  } catch (const std::exception &error) {
    drop(error);
  }
}

template <class Work>
void SequenceCapture::attemptAlone(std::optional<Interpreter::Detail> detail,
                                   const Work &work) noexcept {
  try {
    if (!isOver_)
      site_.revisit([&] {
        const ClosedGate gate = recorder_->closeGate(*site_.device, detail);
        site_.device->synchronize();
        attempt(work);
      });
  } catch (const std::exception &error) {
    drop(error);
  }
}

void SequenceCapture::collectFreedBlocks() {
  for (const Extent block : freedBlocks_.take())
    memory_.noteFreed(block, true);
}

void SequenceCapture::expectUnchanged(Scanner &scanner) {
  if (memory_.hasChanged(scanner))
    throw std::runtime_error((lastCall_.empty() ? "the host or another stream" : lastCall_) +
                             " changed memory that an earlier step of the sequence uses");
  lastCall_.clear();
}

void SequenceCapture::noteTensors(std::span<const Tensor> tensors) {
  for (Tensor each : tensors) {
    if (const auto place = memory_.placeOf(each.extent.begin)) {
      each.extent = {.begin = *place, .end = *place + each.extent.size()};
      if (std::ranges::count(described_.tensors, each.extent, &Tensor::extent) == 0)
        described_.tensors.push_back(std::move(each));
    }
  }
}

void SequenceCapture::noteTextures(std::span<const TextureObject> textures) {
  for (TextureObject each : textures) {
    const DeviceAddress place = memory_.placeOf(each.memory.begin).value_or(each.memory.begin);
    each.memory = {.begin = place, .end = place + each.memory.size()};
    const auto known = std::ranges::find(described_.textures, each.handle, &TextureObject::handle);
    if (known == described_.textures.end())
      described_.textures.push_back(std::move(each));
    else if (known->memory != each.memory || known->digest != each.digest)
      throw std::runtime_error("one handle stands for two textures or surfaces in its steps");
  }
}

void SequenceCapture::describe(const Step &step, const DeviceState &state) {
  earlierArguments_ = arguments_.size();
  for (std::string &argument : step.arguments())
    memory_.movePointers(arguments_.emplace_back(std::move(argument)));
  Json fields{{"Kind", KindsOfStep.at(static_cast<std::size_t>(step.kind))},
              {"ArgumentCount", arguments_.size() - earlierArguments_}};
  if (step.kernel != nullptr) {
    fields.update(describeShape(step.work->shape()));
    fields.update(Journal::describeStep(step.kernel->identity));
    kernels_.insert(step.kernel);
    fields["Launch"] = step.work->details();
  }
  if (fields_["Steps"].empty()) {
    LaunchOrigin origin = LaunchOrigin::of(*step.work);
    origin.frames = recorder_->python().frames;
    if (origin != LaunchOrigin{})
      fields_["Origin"] = origin.toJson();
  }
  fields_["Steps"].push_back(std::move(fields));

  described_.capturesAll = state.capturesAll;
  described_.leftOutBytes = state.leftOutBytes;
  described_.hazards.insert(state.hazards.begin(), state.hazards.end());
  noteTensors(state.tensors);
  noteTextures(state.textures);
  for (NamedArray view : state.views) {
    const DeviceAddress place = memory_.placeOf(view.extent.begin).value_or(view.extent.begin);
    view.extent = {.begin = place, .end = place + view.extent.size()};
    if (std::ranges::count(described_.views, view.extent, &NamedArray::extent) == 0)
      described_.views.push_back(std::move(view));
  }
}

bool SequenceCapture::beforeStep(const Step &step, const StepSite &site) noexcept {
  attempt([&] {
    if (site.context != site_.context || site.device != site_.device)
      throw std::runtime_error("its steps run in several contexts or on several devices");
    if (fields_["Steps"].size() == MostSteps)
      throw std::runtime_error("it has more than " + std::to_string(MostSteps) + " steps");
    MemoryView view = recorder_->allocations().view(site.vendor);
    Device &device = *site.device;
    device.synchronize();
    collectFreedBlocks();
    memory_.storeResults(device, false);
    Scanner before(device);
    expectUnchanged(before);

    PythonState python = recorder_->python();
    if (!FreedBlocks::areSeen()) // A block could not be told from the next at its address.
      python.segments.clear();
    Scanner scanner(device);
    const DeviceState state = DeviceState::find(*step.work, std::move(view), python,
                                                recorder_->config().captureAll, scanner);
    memory_.add(state, step.kernel != nullptr ? step.kernel->identity.code->hash() : 0, scanner,
                device);
    describe(step, state);
    hasSteps_ = true;
  });
  return !isOver_;
}

void SequenceCapture::afterStep(Recorder::Outcome outcome,
                                const std::optional<std::string> &name) noexcept {
  attempt([&] {
    if (outcome == Recorder::Outcome::Refused) {
      fields_["Steps"].erase(fields_["Steps"].size() - 1);
      arguments_.resize(earlierArguments_);
      return;
    }
    name_ = name.value_or(name_);
    try {
      recorder_->awaitWork(*site_.device, outcome);
    } catch (const KernelFailed &error) {
      write(error.what());
      return;
    }
    memory_.noteResults(*site_.device);
    if (name)
      memory_.storeResults(*site_.device, true);
    hasHadLastStep_ = name.has_value();
  });
}

void SequenceCapture::noteCall(const char *name) noexcept {
  bool owesResults = false;
  attempt([&] {
    collectFreedBlocks();
    owesResults = memory_.owesResults();
    memory_.exposeAll();
    lastCall_ = name;
  });
  if (owesResults)
    attemptAlone(std::nullopt, [&] { memory_.storeResults(*site_.device, false); });
}

void SequenceCapture::noteFreeing(Extent extent) noexcept {
  bool owesResults = false;
  attempt([&] {
    collectFreedBlocks();
    memory_.noteFreed(extent, false);
    owesResults = memory_.owesResults();
  });
  if (owesResults)
    attemptAlone(std::nullopt, [&] { memory_.storeResults(*site_.device, false); });
}

void SequenceCapture::end(const std::string &call) noexcept {
  attemptAlone(Interpreter::Detail::Tensors, [&] {
    collectFreedBlocks();
    Scanner scanner(*site_.device);
    expectUnchanged(scanner);
    memory_.storeResults(*site_.device, true);
    noteTensors(recorder_->python().tensors);
    if (!call.empty()) {
      Json &described = fields_["Call"] = Json::parse(call);
      for (Json tensor : std::exchange(described["Tensors"], Json::array())) {
        if (const auto place = memory_.placeOf(DeviceAddress{tensor["Address"]})) {
          tensor["Address"] = toString(*place);
          described["Tensors"].push_back(std::move(tensor));
        }
      }
    }
    write("");
  });
}

void SequenceCapture::commit() noexcept {
  try {
    const ClosedGate gate = recorder_->closeGate();
    attempt([&] {
      collectFreedBlocks();
      write("");
    });
  } catch (const std::exception &error) {
    drop(error);
  }
}

void SequenceCapture::write(const std::string &whyIncomplete) {
  const Json &steps = fields_["Steps"];
  const auto last = std::find_if(steps.rbegin(), steps.rend(),
                                 [](const Json &each) { return each.contains("Launch"); });
  if (last == steps.rend())
    throw Obstructed("the sequence launches no kernel");

  DeviceState state = memory_.outline();
  state.capturesAll = described_.capturesAll;
  state.leftOutBytes = described_.leftOutBytes;
  state.views = described_.views;
  state.tensors = described_.tensors;
  state.textures = described_.textures;
  state.hazards.insert(described_.hazards.begin(), described_.hazards.end());
  state.outline.args = arguments_;
  Json fields = state.describe();
  for (const char *key : {"GridDims", "BlockDims", "SharedMem", "Launch"})
    fields[key] = last->at(key);
  fields.update(fields_);
  for (const Extent each : memory_.dead())
    fields["Freed"].push_back({{"Address", toString(each.begin)}, {"Size", each.size()}});

  Journal &journal = recorder_->journal();
  KernelIdentity identity = choice_.kernel->identity;
  identity.name = identity.demangledName = name_;
  const Snapshot prologue = snapshotOf(memory_.manifest(false), arguments_);
  OutputFile first(journal.freshSnapshotPath());
  writePrologue(prologue, first);
  first.finish();
  std::uint64_t bytes = memory_.storedBytes();
  for (const Kernel *each : kernels_)
    bytes += journal.saveCode(each->identity, nullptr);
  const Journal::Instance instance = journal.begin(identity, nullptr, choice_.claim, fields);
  isOver_ = true;
  recorder_->keep(choice_, instance);
  recorder_->report().started(name_, instance.bytes + bytes);
  try {
    if (!whyIncomplete.empty())
      throw std::runtime_error(whyIncomplete);
    OutputFile second(journal.freshSnapshotPath());
    writeEpilogue(snapshotOf(memory_.manifest(true), arguments_), prologue,
                  recorder_->config().epilogueFormat, second);
    second.finish();
    journal.complete(identity, instance, Json::object());
    recorder_->report().completed(second.size());
  } catch (const std::exception &error) {
    recorder_->report().problem(std::string("a record has no epilogue: ") + error.what());
    journal.abandon(instance, error.what());
  }
}

} // namespace mneme::recorder
