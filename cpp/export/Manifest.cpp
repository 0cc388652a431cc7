#include "export/Manifest.hpp"

#include <fstream>
#include <iomanip>
#include <stdexcept>

namespace mneme::exported {
namespace {

std::string readString(std::istream &in) {
  std::string text;
  in >> std::quoted(text);
  return text;
}

template <class Enum> Enum readEnum(std::istream &in) {
  unsigned number = 0;
  in >> number;
  return static_cast<Enum>(number);
}

std::string fromHex(const std::string &digits) {
  std::string bytes;
  for (std::size_t at = 0; at < digits.size(); at += 2)
    bytes += static_cast<char>(std::stoul(digits.substr(at, 2), nullptr, 16));
  return bytes;
}

void readRegion(std::istream &in, Memory &memory) {
  Region &region = memory.regions.emplace_back();
  in >> region.offset >> region.size;
  Metadata &metadata = region.rule.metadata;
  metadata.builtin = readEnum<BuiltinDType>(in);
  in >> metadata.threshold;
  metadata.threshold_kind = readEnum<ThresholdKind>(in);
  metadata.norm = readEnum<Norm>(in);
  region.label = readString(in);
  if (region.offset > memory.size || region.size > memory.size - region.offset)
    in.setstate(std::ios::failbit);
}

void extendRule(std::istream &in, const std::string &key, Rule &rule) {
  if (key == "tolerance") {
    Tolerance &tolerance = rule.tolerance.emplace();
    in >> tolerance.rtol >> tolerance.atol;
  } else if (key == "guessed") {
    rule.guessed = true;
  } else if (key == "either_half") {
    rule.eitherHalf = true;
  } else if (key == "ignored") {
    rule.ignored = true;
  } else if (key == "unordered") {
    in >> rule.unorderedSize;
  } else {
    in.setstate(std::ios::failbit);
  }
}

void readLine(std::istream &in, const std::string &key, Manifest &manifest) {
  if (key == "kernel") {
    manifest.kernel = readString(in);
  } else if (key == "architecture") {
    manifest.architecture = readString(in);
  } else if (key == "shape") {
    for (auto *sizes : {&manifest.grid, &manifest.block})
      in >> (*sizes)[0] >> (*sizes)[1] >> (*sizes)[2];
  } else if (key == "shared") {
    in >> manifest.shared;
  } else if (key == "setting") {
    const std::string name = readString(in);
    in >> manifest.settings[name];
  } else if (key == "attribute") {
    const std::string name = readString(in);
    manifest.attributes[name] = fromHex(readString(in));
  } else if (key == "alias") {
    Alias &alias = manifest.aliases.emplace_back();
    in >> alias.address >> alias.size >> alias.original;
  } else if (key == "doubt") {
    manifest.doubts.push_back(readString(in));
  } else if (key == "argument") {
    manifest.arguments.push_back(readString(in));
  } else if (key == "memory") {
    Memory &memory = manifest.memory.emplace_back();
    in >> std::quoted(memory.global) >> memory.address >> memory.size >> memory.before >>
        memory.after;
  } else if (key == "region" && !manifest.memory.empty()) {
    readRegion(in, manifest.memory.back());
  } else if (key == "pointer") {
    Pointer &pointer = manifest.pointers[readString(in)].emplace_back();
    in >> pointer.offset >> pointer.memory >> pointer.distance;
  } else if (!manifest.memory.empty() && !manifest.memory.back().regions.empty()) {
    extendRule(in, key, manifest.memory.back().regions.back().rule);
  } else {
    in.setstate(std::ios::failbit);
  }
}

} // namespace

Manifest readManifest(const std::string &path) {
  std::ifstream in(path);
  Manifest manifest;
  for (std::string key; in >> key; readLine(in, key, manifest))
    if (key == "end")
      return manifest;
  throw std::runtime_error(path + " is missing or damaged");
}

} // namespace mneme::exported
