#include "recorder/Config.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

namespace mneme::recorder {
namespace {

Counts readCounts(const nlohmann::json &json) {
  return {.skip = json.at("skip"), .every = json.at("every"), .maxRecords = json.at("max_records")};
}

} // namespace

Config Config::load(const std::string &path) {
  const auto json = nlohmann::json::parse(SnapshotInput::open(path).rest());
  const std::map<std::string, EpilogueFormat> formats{{"diff", EpilogueFormat::Diff},
                                                      {"bytes", EpilogueFormat::Bytes},
                                                      {"best", EpilogueFormat::Best}};
  Config config;
  json.at("run_id").get_to(config.runId);
  config.runStarted = json.at("run_started");
  // The directories come from the file's own path, which unlike JSON text need not be UTF-8.
  config.runDirectory = path.substr(0, path.rfind('/'));
  config.recordDirectory = config.runDirectory.substr(0, config.runDirectory.rfind('/'));
  if (json.at("ranks") != "all")
    config.ranks = json.at("ranks").get<std::vector<std::uint64_t>>();
  config.survey = json.at("survey");
  config.timesKernels = json.value("times_kernels", false);
  config.scoped = json.at("scoped");
  config.keepRepeats = json.at("keep_repeats");
  config.defaults = readCounts(json.at("defaults"));
  for (const nlohmann::json &entry : json.at("overrides"))
    config.overrides.push_back({.demangledName = NamePattern(entry.at("pattern")),
                                .counts = readCounts(entry.at("counts"))});
  if (!json.at("only_kernels").is_null())
    config.onlyKernels.emplace(json.at("only_kernels").get<std::string>());
  if (!json.at("range").is_null())
    config.range.emplace(json.at("range").get<std::string>());
  if (!json.at("sequence").is_null())
    config.sequencePattern.emplace(json.at("sequence").get<std::string>());
  config.isThrough = json.at("is_through");
  json.at("followed_modules").get_to(config.followedModules);
  config.distinctArguments = json.at("distinct_args");
  config.hunts = json.at("hunts");
  config.huntsNan = json.at("hunts_nan");
  json.at("nan_types").get_to(config.nanTypes);
  json.at("python_source").get_to(config.pythonSource);
  config.followsOperators = json.at("follows_operators");
  config.followsLines = json.at("follows_lines");
  config.captureTimeout = std::chrono::milliseconds(json.at("capture_timeout_ms"));
  config.reserve = {.directory = config.runDirectory, .bytes = json.at("keep_free")};
  config.captureAll = json.at("capture_mode") == "full";
  config.sharedStore = json.at("snapshot_store") == "shared";
  config.epilogueFormat = formats.at(json.at("epilogue_format"));
  config.verbosity = json.at("verbosity");
  json.at("cupti_libraries").get_to(config.cuptiLibraries);
  config.replacements = json.value("replacements", nlohmann::json::array()).dump();
  config.launcherTimeout =
      std::chrono::milliseconds(json.value("launcher_timeout_ms", config.launcherTimeout.count()));
  config.samples = json.value("samples", std::uint64_t{0});
  return config;
}

bool Config::enablesRank(std::uint64_t rank) const {
  return !ranks || std::ranges::find(*ranks, rank) != ranks->end();
}

} // namespace mneme::recorder
