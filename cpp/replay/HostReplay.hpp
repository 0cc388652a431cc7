/// \file
/// What a replay worker needs to run a saved host kernel. It runs recorded code and writes to raw
/// addresses, so it is for a process that may die.
#pragma once

#include "launcher/Launcher.hpp"
#include "mneme/MnemeHost.hpp"
#include "mneme/MnemeSnapshot.hpp"
#include "replay/Alteration.hpp"
#include "replay/TilePlan.hpp"

#include <span>
#include <string>
#include <vector>

namespace mneme::replay {

/// Maps whole pages at exactly `address`. Returns false if any of them is taken.
/// \throws std::system_error
bool mapAt(DeviceAddress address, std::size_t size);
void unmap(DeviceAddress address, std::size_t size);

enum class HostOrder : std::uint8_t { Rising, Falling, Shuffled };

struct Manner {
  /// A fault ends only the kernel.
  bool isGuarded = false;
  /// That of the blocks, and of the threads in each.
  HostOrder order = HostOrder::Rising;
  /// Unless it is 0, the first threads find these bytes all over their stack.
  std::uint64_t stackPattern = 0;
};

/// Returns the nanoseconds that the grid took. If a guard has stopped it, returns the negated
/// signal.
std::int64_t runKernel(DeviceAddress kernel, DeviceAddress invoker, host::Dim3 grid,
                       host::Dim3 block, const std::vector<std::string> &arguments, Manner manner);

struct LauncherCall {
  /// As runKernel() returns it.
  std::int64_t nanoseconds = 0;
  /// As in Launcher::Failure. Empty if it has not failed.
  std::string failure;
  /// The host memory that it has allocated and not freed.
  std::int64_t keptBytes = 0;
};

/// Lets callLauncher() run the launcher's host kernels in its own manner.
void adopt(const Launcher &launcher);
/// It serves a GPU's launcher too, which gets the default stream. With a stack pattern, what malloc
/// returns is poisoned.
LauncherCall callLauncher(const Launcher &launcher, const std::vector<std::string> &arguments,
                          Manner manner);

/// \name What ReplayKernels.cu does on a GPU, in threads.
/// @{
void copyTiles(std::span<const TileTask> tasks);
void screenTiles(std::span<const TileTask> tasks, screen::Summary *summaries);
void alterAll(std::span<const Alteration> tasks);
/// @}

} // namespace mneme::replay
