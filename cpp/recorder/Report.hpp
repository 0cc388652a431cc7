#pragma once

#include "recorder/select/Selector.hpp"

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

namespace mneme::recorder {

/// What this process tells the user, through files in the run directory: messages as they arise,
/// and the numbers for the summary. `mneme record` prints them, since the program's descriptors are
/// not ours to write to. Any thread may use it, and it never throws.
class Report {
public:
  /// \param prefix Starts the names of its files.
  Report(const Config &config, const std::string &prefix, std::uint64_t rank);

  void debug(std::string_view message) noexcept;
  /// Prints each distinct message once.
  void warn(std::string_view message) noexcept;
  /// Recording cannot work at all, in this process or for one vendor.
  void problem(std::string_view message) noexcept;
  /// Launches that the policy may have wanted are not recorded.
  void dropped(std::string_view kernel, std::string_view reason,
               std::uint64_t launches = 1) noexcept;
  /// A kernel has faulted, as the driver's `error` shows. Later calls fail in the same way.
  void fault(std::string_view error) noexcept;
  /// The fault is that of a launch which has a record.
  void faultIsRecorded() noexcept;
  void patternMatched(const std::string &pattern);
  /// A record counts as incomplete until completed() follows.
  void started(std::string_view kernel, std::uint64_t bytes) noexcept;
  void completed(std::uint64_t bytes) noexcept;
  void withdrawn(std::uint64_t bytes) noexcept;
  /// Under `--on nan`: the kernel wrote a NaN, but its inputs held one already.
  void passedNanOn(const std::string &kernel) noexcept;
  /// \param withOtherScalars As in the totals, for each kernel that has any.
  void setTotals(std::uint64_t kernels, const LaunchTotals &totals,
                 std::map<std::string, std::uint64_t> withOtherScalars) noexcept;
  /// Marks the totals as final.
  void finished() noexcept;

private:
  /// Applies `change` under the lock, and saves if it returns true.
  template <class Change> void update(const Change &change) noexcept;
  void save();
  void say(const std::string &line) noexcept;

  std::string path_;
  std::string messagesPath_;
  std::uint64_t rank_;
  bool rankEnabled_;
  Verbosity verbosity_;
  /// The summary of `mneme run` says what was dropped in its own words, and a survey drops nothing.
  bool warnsOfDropped_;
  std::string process_;

  std::mutex mutex_; ///< Guards the rest.
  std::set<std::string, std::less<>> warned_;
  std::set<std::string> problems_;
  std::set<std::string> matched_;
  /// By reason, and then by kernel.
  std::map<std::string, std::map<std::string, std::uint64_t>> dropped_;
  std::map<std::string, std::uint64_t> withOtherScalars_;
  std::string firstToPassNanOn_;
  std::string fault_;
  bool faultIsRecorded_ = false;
  std::uint64_t messageBytes_ = 0;
  std::uint64_t complete_ = 0;
  std::uint64_t incomplete_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t kernels_ = 0;
  LaunchTotals totals_;
  bool finished_ = false;
  std::size_t fileSize_ = 8192;
};

} // namespace mneme::recorder
