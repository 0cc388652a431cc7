/// \file
/// The description of an exported launch, launch.txt. Each line is a key and its values, with
/// strings as std::quoted writes them and numbers in decimal.
///
///     kernel SYMBOL | architecture NAME | shape GX GY GZ BX BY BZ | shared BYTES
///     setting NAME VALUE       a function attribute or a limit, as cuda.h names it; or an offset
///     attribute NAME HEX       a launch attribute
///     alias ADDRESS SIZE ORIGINAL        addresses that show the same memory as others
///     doubt TEXT               why a match would prove nothing
///     argument FILE
///     memory GLOBAL ADDRESS SIZE BEFORE AFTER        GLOBAL is "" for an allocation
///     region OFFSET SIZE DTYPE THRESHOLD KIND NORM LABEL        a part of the last memory
///     tolerance RTOL ATOL | guessed | either_half | ignored | unordered BYTES
///                                                                      more of that region's rule
///     pointer FILE OFFSET MEMORY DISTANCE            a word that must point there in this process
///     end
#pragma once

#include "compare/Rule.hpp"

#include <array>
#include <map>
#include <vector>

namespace mneme::exported {

struct Region {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  Rule rule;
  std::string label;
};

struct Memory {
  std::string global;
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::string before;
  std::string after;
  std::vector<Region> regions;
};

struct Pointer {
  std::uint64_t offset = 0;
  std::size_t memory = 0;
  std::int64_t distance = 0;
};

struct Alias {
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint64_t original = 0;
};

struct Manifest {
  std::string kernel;
  std::string architecture;
  std::array<unsigned, 3> grid{};
  std::array<unsigned, 3> block{};
  unsigned shared = 0;
  std::map<std::string, std::int64_t> settings;
  /// The bytes of each value.
  std::map<std::string, std::string> attributes;
  std::vector<Alias> aliases;
  std::vector<std::string> doubts;
  std::vector<std::string> arguments;
  /// Globals, and then allocations in order of address.
  std::vector<Memory> memory;
  /// The key is the name of the file.
  std::map<std::string, std::vector<Pointer>> pointers;
};

/// \throws std::runtime_error
Manifest readManifest(const std::string &path);

} // namespace mneme::exported
