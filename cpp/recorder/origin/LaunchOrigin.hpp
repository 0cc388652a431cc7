#pragma once

#include "recorder/origin/Interpreter.hpp"

#include <unordered_map>

namespace mneme::recorder {

/// Where in the program a launch comes from. docs/dev/formats.md describes the parts.
struct LaunchOrigin {
  struct Operator {
    std::string name;
    /// As PyTorch writes them, such as "[[8, 64], []]". Empty if it has not.
    std::string shapes;

    auto operator<=>(const Operator &) const = default;
  };

  std::vector<std::string> ranges;
  /// The classes of the PyTorch modules that are being called, if those are followed.
  std::vector<std::string> modules;
  std::string label;
  std::vector<std::string> views;
  std::vector<Operator> operators;
  std::vector<PythonFrame> frames;

  /// For a launch that the calling thread is making. It has no frames yet.
  /// \throws std::exception
  static LaunchOrigin of(const Launch &launch);

  /// It has a key only for each part that is known.
  [[nodiscard]] Json toJson() const;
  auto operator<=>(const LaunchOrigin &) const = default;
};

struct Range;
/// For an operator's range, the operator's name without what PyTorch adds to it.
std::string plainNameOf(const Range &range);

/// Applies `--range`, or another pattern that sees the same names again and again. Any thread may
/// use it.
class RangeFilter {
public:
  explicit RangeFilter(const NamePattern &pattern) : pattern_(&pattern) {}

  /// \throws std::exception
  bool matches(const LaunchOrigin &origin);
  bool matches(const std::string &name);

private:
  const NamePattern *pattern_;
  std::mutex mutex_; ///< Guards the rest.
  /// A search takes far longer than a launch, and most names come again.
  std::unordered_map<std::string, bool> known_;
};

} // namespace mneme::recorder
