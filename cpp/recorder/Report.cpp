#include "recorder/Report.hpp"

#include "snapshot/FileDescriptor.hpp"
#include "snapshot/ProcessName.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace mneme::recorder {
namespace {

/// An application that annotates a new unknown pointer each step must not flood its own log.
constexpr std::size_t MostWarnings = 50;

std::string shortened(std::string_view kernel) {
  constexpr std::size_t Longest = 100;
  return kernel.size() <= Longest ? std::string(kernel)
                                  : std::string(kernel.substr(0, Longest)) + "...";
}

} // namespace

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

Report::Report(const Config &config, const std::string &prefix, std::uint64_t rank)
    : path_(config.runDirectory + "/" + prefix + ".report"),
      messagesPath_(config.runDirectory + "/messages/" + prefix), rank_(rank),
      rankEnabled_(config.enablesRank(rank)), verbosity_(config.verbosity),
      warnsOfDropped_(verbosity_ >= Verbosity::Warnings && !config.isReplacing() && !config.survey),
      process_(processName()) {
  update([] { return true; });
}

void Report::say(const std::string &line) noexcept {
  try {
    writeAt(FileDescriptor(messagesPath_, O_WRONLY | O_CREAT).get(), line + "\n", messageBytes_,
            messagesPath_);
    messageBytes_ += line.size() + 1;
  } catch (const std::exception &) {
    return; // The disk is full. The summary repeats all that matters.
  }
}

// The file is padded and rewritten in place. It needs no new space, and so can still report a full
// disk.
void Report::save() {
  constexpr std::array<const char *, PassedOverReasons> Reasons{
      "name",     "count", "scope",    "repeat",        "limit",
      "failures", "range", "innocent", "after_offender"};
  Json passedOver = Json::object();
  for (std::size_t reason = 0; reason < Reasons.size(); ++reason)
    passedOver[Reasons.at(reason)] = totals_.passedOver.at(reason);
  const Json report{{"rank", rank_},
                    {"rank_enabled", rankEnabled_},
                    {"kernels", kernels_},
                    {"launches", totals_.launches},
                    {"complete", complete_},
                    {"incomplete", incomplete_},
                    {"bytes", bytes_},
                    {"passed_over", passedOver},
                    {"dropped", dropped_},
                    {"matched", matched_},
                    {"problems", problems_},
                    {"finished", finished_},
                    {"process", process_},
                    {"fault", faultIsRecorded_ ? "" : fault_},
                    {"with_other_scalars", withOtherScalars_},
                    {"passed_nan_on", firstToPassNanOn_}};
  std::string text = report.dump(-1, ' ', false, Json::error_handler_t::replace);
  fileSize_ = std::max(fileSize_, text.size());
  text.resize(fileSize_, ' ');
  writeAt(FileDescriptor(path_, O_WRONLY | O_CREAT).get(), text, 0, path_);
}

void Report::debug(std::string_view message) noexcept {
  update([&] {
    say(std::string(message));
    return false;
  });
}

void Report::warn(std::string_view message) noexcept {
  update([&] {
    if (verbosity_ >= Verbosity::Warnings && warned_.size() < MostWarnings &&
        warned_.emplace(message).second)
      say("warning: " + std::string(message));
    return false;
  });
}

void Report::problem(std::string_view message) noexcept {
  warn(message);
  update([&] { return problems_.emplace(message).second; });
}

void Report::dropped(std::string_view kernel, std::string_view reason,
                     std::uint64_t launches) noexcept {
  update([&] {
    auto &kernels = dropped_[std::string(reason)];
    if (kernels.empty() && warnsOfDropped_)
      say("warning: " + shortened(kernel) + " is not recorded: " + std::string(reason));
    return (kernels[std::string(kernel)] += launches) == launches;
  });
}

void Report::fault(std::string_view error) noexcept {
  update([&] {
    if (!fault_.empty())
      return false;
    fault_ = error;
    return true;
  });
}

void Report::faultIsRecorded() noexcept {
  update([&] { return faultIsRecorded_ = true; });
}

void Report::patternMatched(const std::string &pattern) {
  update([&] { return matched_.insert(pattern).second; });
}

void Report::started(std::string_view kernel, std::uint64_t bytes) noexcept {
  update([&] {
    ++incomplete_;
    bytes_ += bytes;
    if (verbosity_ >= Verbosity::Progress)
      say("recording " + shortened(kernel));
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

void Report::passedNanOn(const std::string &kernel) noexcept {
  update([&] {
    if (!firstToPassNanOn_.empty())
      return false;
    firstToPassNanOn_ = kernel;
    return true;
  });
}

void Report::setTotals(std::uint64_t kernels, const LaunchTotals &totals,
                       std::map<std::string, std::uint64_t> withOtherScalars) noexcept {
  update([&] {
    withOtherScalars_ = std::move(withOtherScalars);
    kernels_ = kernels;
    totals_ = totals;
    return true;
  });
}

void Report::finished() noexcept {
  update([&] { return finished_ = true; });
}

} // namespace mneme::recorder
