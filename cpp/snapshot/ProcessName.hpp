#pragma once

#include <string>

namespace mneme {

/// This process as `PID.NODE.HOST`, for use in the names of files. Processes have the same NODE
/// if they see each other's pids, so each can tell whether the other has ended.
std::string processName();

} // namespace mneme
