#pragma once

#include "recorder/cuda/calls/DriverCalls.hpp"
#include "recorder/cuda/cupti/CuptiVersion.hpp"

namespace mneme::recorder::cuda {

/// Turns CUPTI's callbacks into the recorder's terms. It knows CUPTI only by its types and the
/// driver only through a table, so that tests can feed it. Any thread may use it.
class CuptiAdapter {
public:
  struct CallbackId {
    CUpti_CallbackDomain domain;
    CUpti_CallbackId id;
  };

  CuptiAdapter(Recorder &recorder, const Driver &driver, CuptiVersion cupti);

  /// Announces a driver call that this CUPTI knows, and that our headers may not. Call it before
  /// any other member.
  void considerNewerCall(CUpti_CallbackId id, std::string_view name);
  /// The callbacks to enable.
  [[nodiscard]] std::vector<CallbackId> callbacks() const;
  /// The name of a driver call that can change memory. Empty for any other callback.
  [[nodiscard]] std::string nameIfGated(CallbackId callback) const;
  /// It changes a call's parameters only to run a graph in stages and to replace a kernel or a
  /// chain, and its result only if the call is voided for that.
  void handle(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) noexcept;

private:
  void onDriverCall(const DriverCall &call, const CUpti_CallbackData &data, bool own);
  void onRuntimeLaunch(CUpti_CallbackId id, const CUpti_CallbackData &data);
  void onResource(CUpti_CallbackId id, const CUpti_ResourceData &data);

  CuptiVersion cupti_;
  Process process_;
  LaunchReplacer replacer_;
  ChainHolder holder_;
  GraphRecorder graphs_;
  /// Indexed by the callback's id.
  std::vector<DriverCall> calls_;
};

} // namespace mneme::recorder::cuda
