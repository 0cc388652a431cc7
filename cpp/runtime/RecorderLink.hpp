/// \file
/// The private contract between libmnemert and the recorder. An application may bring another
/// release's libmnemert, so the recorder checks mnemeRuntimeVersion() before it uses the rest.
#pragma once

#include "mneme/MnemeHost.hpp"
#include "mneme/MnemeRecordScope.hpp"
#include "mneme/MnemeSnapshot.hpp"

#include <optional>
#include <vector>

namespace mneme::runtime {

/// Increase this number with any change to this file. The recorder serves only its own number, so
/// programs must then be linked again, which CHANGELOG.md says. Documented uses keep working or get
/// such an upgrade step, and stored data always opens.
constexpr std::uint32_t LinkVersion = 1;

struct Scope {
  const void *kernel; ///< Null matches every kernel.
  detail::KernelResolver resolver;
  bool enabled;
};

/// The scopes that cover the calling thread: its own from the innermost out, then those that other
/// threads opened for all threads, the newest first.
std::vector<Scope> activeScopes();

/// Runs the kernel over its grid.
void execute(const host::detail::Launch &launch);

/// What the recorder offers to the runtime. Only a kernel's own exception passes through.
class RecorderHooks {
public:
  virtual ~RecorderHooks() = default;
  virtual std::uint64_t annotate(DeviceAddress address, std::optional<std::uint64_t> size,
                                 const Metadata &metadata) noexcept = 0;
  virtual void removeAnnotation(std::uint64_t id) noexcept = 0;
  virtual void hostAllocated(DeviceAddress address, std::uint64_t size) noexcept = 0;
  /// Once this returns, no capture reads the allocation.
  virtual void hostReleasing(DeviceAddress address) noexcept = 0;
  /// Calls execute() exactly once.
  virtual void hostLaunch(const host::detail::Launch &launch) = 0;
};

/// Loads the recorder on first use. Null outside `mneme record`.
RecorderHooks *recorderHooks();

} // namespace mneme::runtime

extern "C" {
/// In libmnemert.
std::uint32_t mnemeRuntimeVersion();
/// In the recorder. Null if this process is not to be recorded.
mneme::runtime::RecorderHooks *mnemeRecorderHooks();
}
