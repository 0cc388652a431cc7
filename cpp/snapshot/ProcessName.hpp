#pragma once

#include <string>

namespace mneme {

/// This process as `PID.NODE.HOST`, for use in the names of files. Processes with the same NODE
/// and HOST see each other's pids, so each can tell whether the other has ended.
std::string processName();

} // namespace mneme
