#pragma once

#include "recorder/Kernel.hpp"

#include <filesystem>
#include <map>
#include <string>

namespace mneme::recorder {

/// Writes the record directory that docs/dev/formats.md describes. Each change takes the
/// directory's lock, and commits by renaming the kernel's JSON. Snapshot files are never
/// overwritten. Every member throws std::exception, and then leaves the records as they were.
class RecordDatabase {
public:
  struct Instance {
    /// The instance's key once the run has ended.
    std::uint64_t id = 0;
    /// Its key during the run, which differs where an earlier run's instance has `id`. Replacing
    /// that means waiting for the disk, so it is left to `mneme record`.
    std::uint64_t pendingId = 0;
    /// What add() wrote, the kernel's code included.
    std::uint64_t bytes = 0;
  };

  /// \param scratchPrefix Starts the paths of this process's unfinished files.
  RecordDatabase(std::filesystem::path directory, std::string runId, std::string scratchPrefix);

  [[nodiscard]] const std::filesystem::path &directory() const { return directory_; }
  /// Where to write a snapshot for add() or complete() to take. It serves one capture at a time.
  [[nodiscard]] std::string freshSnapshotPath() const;

  /// Commits an instance that has `fields` and a prologue. `portable` may be null.
  Instance add(const KernelIdentity &kernel, const PortableCode *portable,
               const Selector::Claim &claim, std::size_t argumentCount, const Json &fields);
  /// Adds the epilogue to the instance.
  void complete(const KernelIdentity &kernel, const Instance &instance,
                std::optional<std::chrono::nanoseconds> kernelTime);
  /// Records why the instance will get no epilogue.
  void abandon(const KernelIdentity &kernel, const Instance &instance, const std::string &why);
  void remove(const KernelIdentity &kernel, const Instance &instance);
  /// Adds this process's final counts, and what changed between its launches.
  void addCounts(const KernelIdentity &kernel, std::uint64_t launches,
                 const std::map<std::uint64_t, std::uint64_t> &occurrences, const Changes &changes);

private:
  class Edit;

  /// Returns how many bytes it wrote: none if the file is there.
  [[nodiscard]] std::uint64_t saveCode(const std::string &name, std::string_view bytes) const;

  std::filesystem::path directory_;
  std::string runId_;
  std::string scratchPrefix_;
};

} // namespace mneme::recorder
