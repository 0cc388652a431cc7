#pragma once

#include "recorder/Kernel.hpp"
#include "recorder/memory/AllocationTable.hpp"

#include <mutex>
#include <set>

namespace mneme::recorder {

/// Finds the chains of a survey: launches that follow each other in one stream, each of which gets
/// a pointer that an earlier one got. Any thread may use it, and members throw std::exception.
class ChainFinder {
public:
  /// \param number Which of its kernel's launches it is.
  void submitted(const Kernel &kernel, const Launch &launch, std::uint64_t number,
                 const void *stream, AllocationTable &allocations);
  /// The program has waited, or made a call that may read memory. No chain goes on after that.
  void endAll();
  [[nodiscard]] Json toJson();

private:
  using Links = std::vector<std::pair<const Kernel *, LaunchShape>>;
  struct Open {
    Links links;
    std::vector<std::set<std::uint64_t>> pointers;
    std::uint64_t firstNumber = 0;
  };
  struct Found {
    std::uint64_t count = 0;
    /// The launch number of its first kernel, in one of the later half of its occurrences.
    std::uint64_t typical = 0;
  };

  void end(Open &chain);

  std::mutex mutex_; ///< Guards the rest.
  std::map<const void *, Open> open_;
  std::map<Links, Found> found_;
  std::map<const Kernel *, bool> isTuned_;
};

} // namespace mneme::recorder
