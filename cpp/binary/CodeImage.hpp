#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace mneme {

/// The views point into its CodeImage.
struct Symbol {
  std::string_view name;
  std::string_view section;
  /// Its place in the file's table, by which other sections refer to it.
  std::uint32_t index;
  std::uint64_t value;
  std::uint64_t size;
  bool isFunction; ///< Else a variable.
  bool isExported;
};

/// A 64-bit ELF file that holds kernels: a cubin or a shared library. Any thread may use it.
/// Most loaded modules are never launched from, so nothing is worked out before it is asked for.
class CodeImage {
public:
  explicit CodeImage(std::string bytes) : bytes_(std::move(bytes)) {}

  [[nodiscard]] std::string_view bytes() const { return bytes_; }
  [[nodiscard]] std::uint64_t hash() const;
  /// Tells one kernel's code from any other. It covers the instructions and the data of the whole
  /// file, but not names, paths and debug information, which differ between builds of one source.
  /// Saved replacements hold it, so it must never change.
  [[nodiscard]] std::uint64_t digestOfCode(std::string_view kernel) const;
  /// Defined functions and variables, sorted by name. None, if the file is no well-formed ELF.
  [[nodiscard]] const std::vector<Symbol> &symbols() const { return contents().symbols; }
  /// The functions that it calls and does not define.
  [[nodiscard]] const std::vector<Symbol> &imports() const { return contents().imports; }
  /// Empty if there is no such section.
  [[nodiscard]] std::string_view section(std::string_view name) const;
  [[nodiscard]] bool definesFunction(std::string_view name) const;
  /// The name of the function that starts at `value`, or empty.
  [[nodiscard]] std::string_view functionAt(std::uint64_t value) const;
  /// For a library that is loaded with that bias: makes it call `function` in place of an import.
  /// Returns whether it has that import.
  bool redirectImport(std::uint64_t bias, std::string_view import, void (*function)()) const;

private:
  struct Contents {
    std::vector<Symbol> symbols;
    std::vector<Symbol> imports;
    std::map<std::string_view, std::string_view> sections;
  };

  static Contents read(std::string_view image);
  [[nodiscard]] const Contents &contents() const;

  std::string bytes_;
  mutable std::once_flag summed_;
  mutable std::uint64_t sumOfSections_ = 0;
  mutable std::once_flag hashed_;
  mutable std::uint64_t hash_ = 0;
  mutable std::once_flag parsed_;
  mutable Contents contents_;
};

/// The C++ name behind a symbol, or the symbol itself if it cannot be demangled.
std::string demangle(const std::string &symbol);

} // namespace mneme
