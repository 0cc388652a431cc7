#pragma once

#include "recorder/Kernel.hpp"

#include <filesystem>
#include <map>
#include <set>
#include <string>

namespace mneme::recorder {

/// Adds instances to a record directory, as entries of their kernels' journals. Each entry is a new
/// file, so its cost does not grow with the record, and no lock is needed. `mneme record` later
/// moves the entries into the kernel's JSON; see docs/dev/formats.md.
///
/// It serves one capture at a time. Every member throws std::exception, and then leaves the records
/// as they were.
class Journal {
public:
  struct Instance {
    /// The name of its prologue's file, which identifies it in the journal.
    std::string prologue;
    /// What begin() wrote, the kernel's code included.
    std::uint64_t bytes = 0;

    std::uint64_t id = 0;
    std::shared_ptr<const Json> entry;
    std::filesystem::path entryPath;
  };

  /// \param scratchPrefix Starts the paths of this process's unfinished files.
  Journal(std::filesystem::path directory, const Config &config, std::string scratchPrefix);

  [[nodiscard]] const std::filesystem::path &directory() const { return directory_; }
  /// Where to write a snapshot for begin() or complete() to take.
  [[nodiscard]] std::string freshSnapshotPath() const;

  /// Writes the code files that are missing, and returns their bytes. begin() does that for a
  /// kernel's own.
  [[nodiscard]] std::uint64_t saveCode(const KernelIdentity &kernel,
                                       const PortableCode *portable) const;
  /// The fields that name the kernel of a sequence's step.
  static Json describeStep(const KernelIdentity &kernel);

  /// Commits an instance that has `fields` and a prologue. `portable` may be null.
  Instance begin(const KernelIdentity &kernel, const PortableCode *portable,
                 const Selector::Claim &claim, const Json &fields);
  /// Adds the epilogue to the instance, and these further fields.
  void complete(const KernelIdentity &kernel, const Instance &instance, const Json &fields) const;
  /// Records why the instance will get no epilogue.
  void abandon(const Instance &instance, const std::string &why) const;
  void remove(const Instance &instance) const;
  /// Adds this process's final counts, and what changed between its launches.
  void addCounts(const KernelIdentity &kernel, std::uint64_t launches,
                 const std::map<std::string, std::uint64_t> &occurrences,
                 const Changes &changes) const;

private:
  /// Moves the finished snapshot to a name that is free, and returns that name.
  [[nodiscard]] std::string adoptSnapshot(const char *role, const KernelIdentity &kernel,
                                          std::uint64_t id) const;
  [[nodiscard]] std::filesystem::path newEntryPath(const KernelIdentity &kernel,
                                                   const char *kind) const;
  void write(const std::filesystem::path &path, const Json &entry) const;
  /// Writes the instance's last entry, which takes the place of its first.
  void end(const Instance &instance, const Json &entry) const;

  std::filesystem::path directory_;
  const Config *config_;
  std::string scratchPrefix_;
  /// The hashes of each kernel and configuration that has an instance from this process.
  std::set<std::pair<std::uint64_t, std::uint64_t>> recorded_;
};

} // namespace mneme::recorder
