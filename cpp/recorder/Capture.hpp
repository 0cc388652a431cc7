#pragma once

#include "recorder/Gate.hpp"
#include "recorder/Kernel.hpp"
#include "recorder/memory/DeviceState.hpp"
#include "recorder/store/Journal.hpp"
#include "recorder/store/SnapshotStore.hpp"

#include <chrono>

namespace mneme::recorder {

class Recorder;

/// A launch or a sequence that the policy has selected.
struct Choice {
  Kernel *kernel;
  Selector::Claim claim;
  std::optional<Sample> sample;
};

/// The two snapshots of one launch. Use it only with the recorder's gate closed.
/// The constructor and the methods that are not accessors throw std::exception.
class Capture {
public:
  /// Commits the prologue.
  Capture(Recorder &recorder, Choice choice, const Launch &launch, Device &device);

  /// The gate stays closed for as long as this capture lasts.
  void hold(ClosedGate gate) { gate_ = std::move(gate); }
  [[nodiscard]] const Choice &choice() const { return choice_; }
  [[nodiscard]] Device &device() const { return *device_; }
  [[nodiscard]] const Journal::Instance &instance() const { return instance_; }

  /// Whether the launch, which has ended, made a NaN or an infinity. If so, `fields` gets where.
  bool hasMadeNan(Json &fields);
  /// \param fields The instance's further fields.
  void commitEpilogue(const Json &fields);

private:
  [[nodiscard]] Json describe(const Launch &launch) const;
  /// The memory as it is now, ready to be written. Without the shared store, its bytes are read
  /// only while it is written.
  SnapshotStore::Stored takeSnapshot(Scanner &scanner);
  void reportCost(const char *role, const Traffic &traffic,
                  std::chrono::steady_clock::time_point start);

  ClosedGate gate_;
  Recorder *recorder_;
  Choice choice_;
  Device *device_;
  DeviceState state_;
  Snapshot prologue_; ///< As it was written.
  Journal::Instance instance_;
};

} // namespace mneme::recorder
