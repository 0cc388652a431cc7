#include "recorder/select/Rank.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <optional>
#include <set>
#include <string>
#include <unistd.h>
#include <vector>

namespace mneme::recorder {
namespace {

struct GivenRank {
  std::string assignment; ///< As in the environment: NAME=VALUE.
  std::uint64_t rank;
};

std::optional<GivenRank> rankIn(const std::string &variable) {
  const char *text = std::getenv(variable.c_str());
  if (text == nullptr)
    return std::nullopt;
  const char *end = text + std::strlen(text);
  std::uint64_t rank = 0;
  const auto parsed = std::from_chars(text, end, rank);
  if (parsed.ec != std::errc() || parsed.ptr != end)
    return std::nullopt;
  return GivenRank{.assignment = variable + "=" + text, .rank = rank};
}

bool isSet(const char *variable) { return std::getenv(variable) != nullptr; }

/// Batch systems set these for the job's script, which is not a rank of anything.
bool isOfBatchScript(const GivenRank &given) {
  return given.assignment == "PBS_TASKNUM=1" ||
         (given.assignment == "SLURM_PROCID=0" && !isSet("SLURM_STEP_ID"));
}

/// OpenPBS gives a task that it spawns eight hexadecimal digits, which are an id and no rank. Their
/// top bits are the number of the task's node, which then serves as its rank.
std::optional<GivenRank> rankOfSpawnedPbsTask() {
  constexpr std::size_t Digits = 8;
  const char *task = std::getenv("PBS_TASKNUM");
  if (task == nullptr || std::strlen(task) != Digits)
    return std::nullopt;
  const std::optional<GivenRank> node = rankIn("PBS_NODENUM");
  return GivenRank{.assignment = std::string("PBS_TASKNUM=") + task, .rank = node ? node->rank : 0};
}

/// The launchers that usually run inside others come first.
std::vector<GivenRank> ranksFromLaunchers() {
  std::vector<GivenRank> ranks;
  const auto add = [&](const char *variable) {
    if (const auto given = rankIn(variable); given && !isOfBatchScript(*given))
      ranks.push_back(*given);
  };
  if (isSet("LOCAL_RANK") || isSet("TORCHELASTIC_RUN_ID")) // RANK alone may mean anything.
    add("RANK");
  for (const char *variable : {"FLUX_TASK_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "MPI_RANK",
                               "JSM_NAMESPACE_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID"})
    add(variable);
  if (const std::optional<GivenRank> spawned = rankOfSpawnedPbsTask())
    ranks.push_back(*spawned);
  else
    add("PBS_TASKNUM");
  return ranks;
}

/// The environment that a process started with. It is empty if it cannot be read.
std::set<std::string> environmentOf(pid_t process) {
  std::ifstream file("/proc/" + std::to_string(process) + "/environ");
  std::set<std::string> assignments;
  for (std::string each; std::getline(file, each, '\0');)
    assignments.insert(each);
  return assignments;
}

/// 0 if there is none, or it is not known.
pid_t parentOf(pid_t process) {
  std::ifstream status("/proc/" + std::to_string(process) + "/status");
  pid_t parent = 0;
  for (std::string word; status >> word;)
    if (word == "PPid:" && status >> parent)
      break;
  return parent;
}

} // namespace

// A launcher does not have the variable that it gives to its ranks, or has it with another value.
// So the nearest ancestor that lacks one of ours is the innermost launcher.
std::uint64_t rankFromEnvironment() {
  const std::vector<GivenRank> ranks = ranksFromLaunchers();
  if (ranks.empty()) {
    const std::optional<GivenRank> plain = rankIn("RANK");
    return plain ? plain->rank : 0;
  }
  for (pid_t ancestor = ::getppid(); ranks.size() > 1 && ancestor > 0;
       ancestor = parentOf(ancestor)) {
    const std::set<std::string> inherited = environmentOf(ancestor);
    const auto added = std::ranges::find_if(
        ranks, [&](const GivenRank &each) { return !inherited.contains(each.assignment); });
    if (added != ranks.end())
      return added->rank;
  }
  return ranks.front().rank;
}

} // namespace mneme::recorder
