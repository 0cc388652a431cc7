#pragma once

#include <memory>
#include <string>

namespace mneme {

/// An unanchored ECMAScript regular expression that is safe on names of any length.
class NamePattern {
public:
  /// \throws std::invalid_argument saying why `text` does not compile.
  explicit NamePattern(std::string text);

  /// \throws std::system_error if no thread can be started for the search.
  [[nodiscard]] bool matches(const std::string &name) const;
  [[nodiscard]] const std::string &text() const { return text_; }

private:
  struct Compiled;

  std::string text_;
  std::shared_ptr<const Compiled> compiled_;
};

} // namespace mneme
