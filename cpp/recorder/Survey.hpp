#pragma once

#include "recorder/Vendor.hpp"

#include <mutex>

namespace mneme::recorder {

/// How often each kernel ran with each shape, and for how long. `mneme record --survey` reads the
/// file. Any thread may use it.
class Survey {
public:
  explicit Survey(std::string path) : path_(std::move(path)) {}

  /// Also saves the file now and then, so that little is lost if the process ends abruptly.
  /// \throws std::exception, as does save().
  void add(std::string_view kernel, const LaunchShape &shape, std::chrono::nanoseconds time);
  void save();

private:
  struct Total {
    std::uint64_t launches = 0;
    std::chrono::nanoseconds time{0};
  };

  std::string path_;
  std::mutex mutex_; ///< Guards the rest.
  std::map<std::string, std::map<LaunchShape, Total>, std::less<>> kernels_;
  bool changed_ = false;
  std::chrono::steady_clock::time_point nextSave_;
};

} // namespace mneme::recorder
