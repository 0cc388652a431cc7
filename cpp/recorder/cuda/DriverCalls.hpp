#pragma once

#include "recorder/cuda/CuptiAdapter.hpp"

#include <span>

namespace mneme::recorder::cuda {

/// One driver call that the adapter watches.
struct DriverCall {
  /// A call in progress.
  struct Site {
    CuptiAdapter *adapter;
    const CUpti_CallbackData *data;
    bool perThreadStream;
  };
  using Handler = void (*)(const Site &site);

  CUpti_CallbackId id = 0;
  /// Whether it can change or free memory, and so must wait for a capture.
  bool gated = false;
  /// Whether a null stream means the thread's own.
  bool perThreadStream = false;
  Handler before = nullptr; ///< Ahead of the gate.
  Handler afterSuccess = nullptr;
  Handler afterFailure = nullptr;
};

/// The table. Supporting another call takes a row and, at most, a handler.
std::span<const DriverCall> driverCalls();
/// Null if the call is not watched.
const DriverCall *findDriverCall(CUpti_CallbackId id);

} // namespace mneme::recorder::cuda
