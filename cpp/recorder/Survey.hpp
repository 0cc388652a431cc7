#pragma once

#include "recorder/ChainFinder.hpp"
#include "recorder/origin/LaunchOrigin.hpp"

#include <mutex>

namespace mneme::recorder {

/// How often each kernel ran with each shape, from where, and for how long. `mneme record --survey`
/// reads the file. Any thread may use it, and members throw std::exception.
///
/// A launch is noted twice. Its origin is known when it is submitted, and its time only later.
class Survey {
public:
  /// Stands for a launch's origin.
  using Ticket = std::uint32_t;
  /// For a launch that `--range` leaves out.
  static constexpr Ticket LeftOut = ~Ticket{0};

  /// \param isFiltered Whether a launch without a ticket is left out.
  Survey(std::string path, bool isFiltered) : path_(std::move(path)), isFiltered_(isFiltered) {}

  /// \param scalars The fingerprint of the launch's scalar arguments.
  /// \param isRecordable Otherwise it is never advised as the launch to record.
  /// \return The ticket, and which of its kernel's launches it is.
  std::pair<Ticket, std::uint64_t> submitted(const Kernel &kernel, const LaunchShape &shape,
                                             std::uint64_t scalars, const LaunchOrigin &origin,
                                             bool isRecordable);
  /// Notes why `mneme record` would drop a launch of the kernel.
  void noteObstacle(const std::string &kernel, std::string_view why);
  /// These two keep a ticket under the number that the driver's call has, for a while.
  void hold(std::uint32_t call, Ticket ticket);
  Ticket ticketOf(std::uint32_t call);
  /// Also saves the file now and then, so that little is lost if the process ends abruptly.
  void ran(std::string_view kernel, const LaunchShape &shape, Ticket ticket,
           std::chrono::nanoseconds time);
  void save();
  /// Saves it with the chains that are still open.
  void finish();

  ChainFinder chains;

private:
  struct Total {
    std::uint64_t launches = 0;
    std::chrono::nanoseconds time{0};
  };
  struct OfShape {
    std::map<Ticket, Total> byOrigin;
    /// The first few fingerprints that differ.
    std::set<std::uint64_t> scalars;
    /// The kernel's launch numbers at every `stride`th recordable launch of this shape.
    std::vector<std::uint64_t> numbers;
    std::uint64_t stride = 1;
    std::uint64_t submitted = 0;
  };

  OfShape &entryFor(std::string_view kernel, const LaunchShape &shape);
  [[nodiscard]] Json toJson();

  std::string path_;
  bool isFiltered_;
  std::mutex saving_; ///< Held while the file is written, and taken before mutex_.
  std::mutex mutex_;  ///< Guards the rest.
  std::map<std::string, std::map<LaunchShape, OfShape>, std::less<>> kernels_;
  std::map<const Kernel *, std::uint64_t> launches_;
  std::map<std::string, std::string> obstacles_;
  /// Ticket 0 is for a launch of which nothing is known.
  std::map<LaunchOrigin, Ticket> tickets_{{LaunchOrigin{}, 0}};
  /// By the call's number, modulo the size: that number, and the ticket.
  std::vector<std::pair<std::uint32_t, Ticket>> held_;
  bool changed_ = false;
  std::chrono::steady_clock::time_point nextSave_;
};

} // namespace mneme::recorder
