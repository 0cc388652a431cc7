// How the recorder gets into a process: the CUDA driver calls InitializeInjection, and libmnemert
// calls mnemeRecorderHooks. NVTX and Kokkos have entry points of their own, in origin/. Nothing
// here is ever destroyed, since applications launch and free from static destructors.
#include "recorder/Recorder.hpp"
#include "recorder/cuda/cupti/Subscription.hpp"
#include "recorder/host/HostAdapter.hpp"
#include "recorder/select/Rank.hpp"
#include "runtime/ProcessWide.hpp"
#include "runtime/Terminal.hpp"

#include <cstdlib>
#include <unistd.h>

namespace mneme::recorder {
namespace {

struct Session {
  explicit Session(Config config, AllocationTable &allocations)
      : recorder(std::move(config), rankFromEnvironment(), allocations), host(recorder) {}

  Recorder recorder;
  HostAdapter host;
};

struct SessionSlot {
  std::mutex mutex;
  Session *session = nullptr;
  pid_t owner = 0;
};

Session *startSession(AllocationTable &allocations) {
  const char *path = std::getenv("MNEME_RECORDER_CONFIG");
  if (path == nullptr)
    throw std::runtime_error("it was not started by `mneme record`");
  if (::access(path, F_OK) != 0)
    throw std::runtime_error("`mneme record` has ended, or its directory is out of reach; make the "
                             "program wait for what it starts in the background");
  auto session = std::make_unique<Session>(Config::load(path), allocations);
  if (mnemeRuntimeVersion() != runtime::LinkVersion) {
    session->recorder.report().problem(
        "the program uses version " + std::to_string(mnemeRuntimeVersion()) +
        " of libmnemert, and the recorder version " + std::to_string(runtime::LinkVersion) +
        "; link it against the Mneme that records it");
    return nullptr;
  }
  return session->recorder.enabled() ? session.release() : nullptr;
}

/// Null if this process is not recorded. A forked child gets a session of its own, since its
/// parent's may have been in the middle of a capture; the allocations carry over.
Session *currentSession() {
  auto &allocations = runtime::processWide<AllocationTable>();
  auto &slot = runtime::processWide<SessionSlot>();
  const std::scoped_lock lock(slot.mutex);
  if (const pid_t self = ::getpid(); std::exchange(slot.owner, self) != self) {
    slot.session = nullptr;
    try {
      slot.session = startSession(allocations);
    } catch (const std::exception &error) {
      runtime::warnOnTerminal("this process is not recorded", error.what());
    }
  }
  return slot.session;
}

/// Runs after the application's own static destructors.
__attribute__((destructor)) void finishSession() {
  auto &slot = runtime::processWide<SessionSlot>();
  const std::scoped_lock lock(slot.mutex);
  if (slot.session != nullptr && slot.owner == ::getpid())
    slot.session->recorder.finish();
}

template <class Action> void withSession(const Action &action) noexcept {
  try {
    if (Session *session = currentSession())
      action(*session);
  } catch (const std::exception &error) {
    runtime::warnOnTerminal("the recorder failed", error.what());
  }
}

class Hooks final : public runtime::RecorderHooks {
public:
  std::uint64_t annotate(DeviceAddress address, std::optional<std::uint64_t> size,
                         const Metadata &metadata) noexcept override {
    AllocationTable::Annotated result;
    withSession([&](Session &session) {
      if (session.recorder.config().survey)
        return;
      result = session.recorder.allocations().annotate(address, size, metadata);
      if (result.problem != nullptr)
        session.recorder.report().warn("annotation of " + toString(address) +
                                       (metadata.tag ? " (" + *metadata.tag + ")" : "") + ": " +
                                       result.problem);
    });
    return result.id;
  }

  void removeAnnotation(std::uint64_t id) noexcept override {
    runtime::processWide<AllocationTable>().removeAnnotation(id);
  }

  void hostAllocated(DeviceAddress address, std::uint64_t size) noexcept override {
    withSession([&](Session &session) { session.host.allocated(address, size); });
  }

  void hostReleasing(DeviceAddress address) noexcept override {
    withSession([&](Session &session) { session.host.releasing(address); });
  }

  void hostLaunch(const host::detail::Launch &launch) override {
    if (Session *session = currentSession())
      session->host.launch(launch);
    else
      runtime::execute(launch);
  }
};

} // namespace
} // namespace mneme::recorder

mneme::runtime::RecorderHooks *mnemeRecorderHooks() {
  mneme::runtime::RecorderHooks *hooks = nullptr;
  mneme::recorder::withSession([&](auto & /*session*/) { hooks = new mneme::recorder::Hooks; });
  return hooks;
}

/// Always reports success: whatever goes wrong with recording, the application must run.
extern "C" int InitializeInjection() { // NOLINT(readability-identifier-naming): the driver's name.
  mneme::recorder::withSession(
      [](auto &session) { mneme::recorder::cuda::subscribe(session.recorder); });
  return 1;
}
