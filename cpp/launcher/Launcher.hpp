/// \file
/// A *launcher* is a host function that a user gives in place of a kernel. Both replay and
/// `mneme run` call it through this class.
#pragma once

#include "binary/CodeImage.hpp"

#include <optional>

namespace mneme {

/// One copy of a launcher's library, with static variables of its own. It is never unloaded.
class Launcher {
public:
  struct Failure {
    /// What it did, such as "called exit(1)".
    std::string deed;
    /// No destructor has run, so it may hold locks or be half initialised.
    bool wasCutShort = false;
  };

  /// \param image The library. It is loaded from a file in `directory`, which is then removed.
  /// \param parameters As for callPlain(), with `v` for none. If it is empty, `symbol` is a
  /// function that calls enter() of MnemeLauncher.hpp.
  /// \throws std::runtime_error
  Launcher(std::string image, const std::string &directory, std::string_view symbol,
           std::string parameters);

  /// An exception, and a call of exit() or abort() by the library itself, end only this call.
  [[nodiscard]] std::optional<Failure> call(const void *const *arguments, void *stream) const;
  /// Ends this thread's call, with that failure. It returns if there is none. A signal's handler
  /// may use it.
  static void cutShort(const char *deed);

  /// Makes the library call `function` in place of one that it imports.
  void redirect(std::string_view import, void (*function)()) const {
    code_.redirectImport(bias_, import, function);
  }
  /// What the loader has added to the library's addresses.
  [[nodiscard]] std::uint64_t bias() const { return bias_; }

private:
  CodeImage code_;
  std::string parameters_;
  std::uint64_t bias_ = 0;
  void (*function_)() = nullptr;
};

} // namespace mneme
