#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace mneme::replay {

/// A library of host kernels in a replay worker.
///
/// It is never unloaded, because its destructors would follow pointers into the recorded process.
/// Between two records, reset() gives it back the variables that it had when it was loaded.
class HostLibrary {
public:
  /// \throws std::runtime_error with the loader's message.
  explicit HostLibrary(const std::string &path);

  /// What the loader added to the library's addresses.
  [[nodiscard]] std::uint64_t bias() const { return bias_; }
  /// Whether it made the loader bring in other libraries, whose variables reset() leaves alone.
  [[nodiscard]] bool loadedOthers() const { return loadedOthers_; }
  /// These concern the variables of the calling thread, which must be the one that loaded it.
  /// Their block is null until it has used one of them.
  [[nodiscard]] char *threadLocals() const;
  [[nodiscard]] const std::string &firstThreadLocals() const { return firstThreadLocals_; }
  void resetThreadLocals() const;
  /// All variables, the thread-local ones too.
  void reset() const;

private:
  struct Segment {
    char *start;
    std::string bytes;
  };

  void *handle_ = nullptr;
  std::uint64_t bias_ = 0;
  bool loadedOthers_ = false;
  std::vector<Segment> writable_;
  std::string firstThreadLocals_;
};

} // namespace mneme::replay
