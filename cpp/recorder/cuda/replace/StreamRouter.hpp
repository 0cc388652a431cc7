#pragma once

#include "recorder/cuda/Driver.hpp"
#include "recorder/replace/WatchedLauncher.hpp"

#include <cupti_callbacks.h>

namespace mneme::recorder::cuda {

/// While it lives, it makes a launch's stream take the default stream's place for this thread.
///
/// Replay gives a launcher the default stream. So in the program, that stream and the launch's must
/// be one too. Most calls are simply given the launch's stream. A call that takes no stream, or
/// that is in a stream which would wait for the default one, is tied to it with events.
class StreamRouter {
public:
  StreamRouter(const Driver &driver, CUstream stream, WatchedLauncher &launcher);
  StreamRouter(const StreamRouter &) = delete;
  StreamRouter &operator=(const StreamRouter &) = delete;
  /// Later work in the stream waits for all that was routed.
  ~StreamRouter();

  /// This thread's, or null.
  static StreamRouter *active();
  /// The calls that it needs to see, beside those that can change memory.
  static std::vector<CUpti_CallbackId> callbacks();

  /// Takes the entry and the exit of each of the launcher's calls.
  void handle(CUpti_CallbackId id, const CUpti_CallbackData &data) noexcept;

  [[nodiscard]] bool hasQueued() const { return hasQueued_; }
  /// Why some work was not queued as it should be. Empty if all was.
  [[nodiscard]] const std::string &failure() const { return failure_; }

private:
  void entering(CUpti_CallbackId id, const CUpti_CallbackData &data);
  void leaving(const CUpti_CallbackData &data);
  void route(CUstream &stream);
  [[nodiscard]] std::shared_ptr<CUevent_st> endOf(CUstream stream) const;
  void join();

  const Driver *driver_;
  CUstream stream_;
  WatchedLauncher *launcher_;
  /// The driver makes calls of its own, and so does this class.
  unsigned depth_ = 0;
  bool hasQueued_ = false;
  std::string failure_;
  /// The ends of the work in other streams that `stream_` has yet to wait for.
  std::vector<std::shared_ptr<CUevent_st>> loose_;

  // These describe the call in progress.
  bool isWork_ = false;
  CUstream tied_ = nullptr;
  CUlaunchConfig config_{};
};

} // namespace mneme::recorder::cuda
