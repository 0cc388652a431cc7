#include "recorder/Capture.hpp"

#include "recorder/Recorder.hpp"
#include "recorder/hunt/NanSearch.hpp"

#include <nlohmann/json.hpp>

namespace mneme::recorder {

Capture::Capture(Recorder &recorder, Choice choice, const Launch &launch, Device &device)
    : recorder_(&recorder), choice_(std::move(choice)), device_(&device) {
  const KernelIdentity &kernel = choice_.kernel->identity;
  const Config &config = recorder.config();
  // Memory allocated after this point may not be usable yet, and the launch cannot know of it.
  MemoryView memory = recorder.allocations().view(kernel.vendor);
  device.synchronize();
  const auto start = std::chrono::steady_clock::now();
  Scanner scanner(device);
  state_ =
      DeviceState::find(launch, std::move(memory), recorder.python(), config.captureAll, scanner);
  const Json fields = describe(launch);

  const SnapshotStore::Stored stored = takeSnapshot(scanner);
  OutputFile file(recorder.journal().freshSnapshotPath());
  writePrologue(stored.snapshot, file);
  file.finish();
  prologue_ = config.sharedStore ? stored.snapshot : readSnapshot(file.path());
  instance_ = recorder.journal().begin(kernel, launch.portableCode().get(), choice_.claim, fields);
  instance_.bytes += stored.traffic.stored;
  recorder.report().started(kernel.demangledName, instance_.bytes);
  recorder.reportTotals();
  reportCost("prologue", stored.traffic, start);
}

Json Capture::describe(const Launch &launch) const {
  Json fields = describeShape(launch.shape());
  fields.update(state_.describe());
  fields["Launch"] = launch.details();
  LaunchOrigin origin = LaunchOrigin::of(launch);
  origin.frames = recorder_->python().frames;
  if (origin.views.empty() && !origin.label.empty()) // Kokkos passes large functors in a global.
    for (const NamedArray &view : state_.views)
      origin.views.push_back(view.name);
  if (origin != LaunchOrigin{})
    fields["Origin"] = origin.toJson();
  if (choice_.sample)
    fields["Sample"] = {{"Process", recorder_->fileName()},
                        {"Replacement", choice_.sample->replacement},
                        {"Number", choice_.sample->number},
                        {"Scalars", choice_.sample->scalars}};
  return fields;
}

bool Capture::hasMadeNan(Json &fields) {
  const std::string &name = choice_.kernel->identity.demangledName;
  Scanner scanner(*device_);
  const Manifest after = state_.digest(scanner);
  const auto [made, passedNanOn] =
      NanSearch(name, state_, *prologue_.manifest, after, *device_,
                recorder_->journal().directory(), recorder_->config().nanTypes)
          .run();
  if (passedNanOn)
    recorder_->report().passedNanOn(name);
  if (made)
    fields["NonFinite"] = {{"Address", toString(made->address)}, {"DType", made->typeName()}};
  return made.has_value();
}

void Capture::commitEpilogue(const Json &fields) {
  const auto start = std::chrono::steady_clock::now();
  Scanner scanner(*device_);
  const SnapshotStore::Stored stored = takeSnapshot(scanner);
  OutputFile file(recorder_->journal().freshSnapshotPath());
  writeEpilogue(stored.snapshot, prologue_, recorder_->config().epilogueFormat, file);
  file.finish();
  recorder_->journal().complete(choice_.kernel->identity, instance_, fields);
  recorder_->report().completed(file.size() + stored.traffic.stored);
  reportCost("epilogue", stored.traffic, start);
}

SnapshotStore::Stored Capture::takeSnapshot(Scanner &scanner) {
  const Config &config = recorder_->config();
  if (config.sharedStore)
    return recorder_->store().store(state_, scanner, *device_);
  config.reserve.expectRoomFor(state_.capturedBytes);
  return {.keepsCollectionOut = nullptr, .snapshot = state_.live(*device_), .traffic = {}};
}

void Capture::reportCost(const char *role, const Traffic &traffic,
                         std::chrono::steady_clock::time_point start) {
  const Config &config = recorder_->config();
  if (config.verbosity < Verbosity::Debug)
    return;
  const auto taken = (std::chrono::steady_clock::now() - start) / std::chrono::microseconds(1);
  std::string line = std::string(role) + ": " + std::to_string(taken) + " us, " +
                     std::to_string(state_.capturedBytes) + " bytes captured";
  if (config.sharedStore)
    line += ", " + std::to_string(traffic.scannedOnDevice) + " digested on the GPU, " +
            std::to_string(traffic.copied) + " copied, " + std::to_string(traffic.stored) +
            " stored";
  recorder_->report().debug(line);
}

} // namespace mneme::recorder
