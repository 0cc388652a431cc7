#include "recorder/Report.hpp"

#include "snapshot/FileDescriptor.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sys/uio.h>
#include <sys/utsname.h>

namespace mneme::recorder {
namespace {

/// An application that annotates a new unknown pointer each step must not flood its own log.
constexpr std::size_t MostWarnings = 50;

std::string shortened(std::string_view kernel) {
  constexpr std::size_t Longest = 100;
  return kernel.size() <= Longest ? std::string(kernel)
                                  : std::string(kernel.substr(0, Longest)) + "...";
}

std::string hostName() {
  utsname system{};
  ::uname(&system);
  return system.nodename;
}

} // namespace

void printMessage(std::string_view message) noexcept {
  const auto part = [](std::string_view text) {
    return iovec{.iov_base = const_cast<char *>(text.data()), .iov_len = text.size()};
  };
  // One call, so that lines of several processes do not mix, and none of the application's stdio.
  const std::array parts{part("mneme: "), part(message), part("\n")};
  [[maybe_unused]] const ssize_t written = ::writev(STDERR_FILENO, parts.data(), parts.size());
}

template <class Change> void Report::update(const Change &change) noexcept {
  try {
    const std::scoped_lock lock(mutex_);
    if (change())
      save();
  } catch (const std::exception &) { // NOLINT(bugprone-empty-catch)
    // A report that cannot be written costs only the summary. The cause also stops the records, and
    // is reported there.
  }
}

Report::Report(std::string path, std::uint64_t rank, bool rankEnabled, Verbosity verbosity)
    : path_(std::move(path)), rank_(rank), rankEnabled_(rankEnabled), verbosity_(verbosity) {
  update([] { return true; });
}

// The file is padded and rewritten in place. It needs no new space, and so can still report a full
// disk.
void Report::save() {
  constexpr std::array<const char *, PassedOverReasons> Reasons{"name", "count", "scope", "repeat",
                                                                "limit"};
  Json passedOver = Json::object();
  for (std::size_t reason = 0; reason < Reasons.size(); ++reason)
    passedOver[Reasons.at(reason)] = totals_.passedOver.at(reason);
  const Json report{{"rank", rank_},         {"rank_enabled", rankEnabled_},
                    {"kernels", kernels_},   {"launches", totals_.launches},
                    {"complete", complete_}, {"incomplete", incomplete_},
                    {"bytes", bytes_},       {"passed_over", passedOver},
                    {"dropped", dropped_},   {"matched", matched_},
                    {"problems", problems_}, {"finished", finished_},
                    {"pid", ::getpid()},     {"host", hostName()}};
  std::string text = report.dump(-1, ' ', false, Json::error_handler_t::replace);
  fileSize_ = std::max(fileSize_, text.size());
  text.resize(fileSize_, ' ');
  writeAt(FileDescriptor(path_, O_WRONLY | O_CREAT).get(), text, 0, path_);
}

void Report::warn(std::string_view message) noexcept {
  update([&] {
    if (verbosity_ >= Verbosity::Warnings && warned_.size() < MostWarnings &&
        warned_.emplace(message).second)
      printMessage("warning: " + std::string(message));
    return false;
  });
}

void Report::problem(std::string_view message) noexcept {
  warn(message);
  update([&] { return problems_.emplace(message).second; });
}

void Report::dropped(std::string_view kernel, std::string_view reason) noexcept {
  update([&] {
    const bool first = ++dropped_[std::string(reason)] == 1;
    if (first && verbosity_ >= Verbosity::Warnings)
      printMessage("warning: " + shortened(kernel) + " is not recorded: " + std::string(reason));
    return first;
  });
}

void Report::patternMatched(const std::string &pattern) {
  update([&] { return matched_.insert(pattern).second; });
}

void Report::started(std::string_view kernel, std::uint64_t bytes) noexcept {
  update([&] {
    ++incomplete_;
    bytes_ += bytes;
    if (verbosity_ >= Verbosity::Progress)
      printMessage("recording " + shortened(kernel));
    return true;
  });
}

void Report::completed(std::uint64_t bytes) noexcept {
  update([&] {
    --incomplete_;
    ++complete_;
    bytes_ += bytes;
    return true;
  });
}

void Report::withdrawn(std::uint64_t bytes) noexcept {
  update([&] {
    --incomplete_;
    bytes_ -= bytes;
    return true;
  });
}

void Report::setTotals(std::uint64_t kernels, const LaunchTotals &totals) noexcept {
  update([&] {
    kernels_ = kernels;
    totals_ = totals;
    return true;
  });
}

void Report::finished() noexcept {
  update([&] { return finished_ = true; });
}

} // namespace mneme::recorder
