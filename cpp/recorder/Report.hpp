#pragma once

#include "recorder/select/Selector.hpp"

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

namespace mneme::recorder {

/// One line on stderr. Never stdout, which belongs to the application.
void printMessage(std::string_view message) noexcept;

/// What this process tells the user: warnings as they arise, and a file from which `mneme record`
/// makes its summary. Any thread may use it, and it never throws.
class Report {
public:
  Report(std::string path, std::uint64_t rank, bool rankEnabled, Verbosity verbosity);

  /// Prints each distinct message once.
  void warn(std::string_view message) noexcept;
  /// Recording cannot work at all, in this process or for one vendor.
  void problem(std::string_view message) noexcept;
  /// A launch that the policy may have wanted is not recorded.
  void dropped(std::string_view kernel, std::string_view reason) noexcept;
  void patternMatched(const std::string &pattern);
  /// A record counts as incomplete until completed() follows.
  void started(std::string_view kernel, std::uint64_t bytes) noexcept;
  void completed(std::uint64_t bytes) noexcept;
  void withdrawn(std::uint64_t bytes) noexcept;
  void setTotals(std::uint64_t kernels, const LaunchTotals &totals) noexcept;
  /// Marks the totals as final.
  void finished() noexcept;

private:
  /// Applies `change` under the lock, and saves if it returns true.
  template <class Change> void update(const Change &change) noexcept;
  void save();

  std::string path_;
  std::uint64_t rank_;
  bool rankEnabled_;
  Verbosity verbosity_;

  std::mutex mutex_; ///< Guards the rest.
  std::set<std::string, std::less<>> warned_;
  std::set<std::string> problems_;
  std::set<std::string> matched_;
  std::map<std::string, std::uint64_t> dropped_;
  std::uint64_t complete_ = 0;
  std::uint64_t incomplete_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t kernels_ = 0;
  LaunchTotals totals_;
  bool finished_ = false;
  std::size_t fileSize_ = 8192;
};

} // namespace mneme::recorder
