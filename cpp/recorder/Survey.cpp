#include "recorder/Survey.hpp"

#include "recorder/store/Files.hpp"

#include <nlohmann/json.hpp>

namespace mneme::recorder {
namespace {

/// A program may put the number of each step into a range's name.
constexpr std::size_t MostOrigins = 4096;
constexpr std::size_t MostArgumentSets = 16;
constexpr std::size_t MostLaunchNumbers = 32;
/// Times arrive within a quarter of a second, and so within fewer driver calls than this.
constexpr std::size_t HeldCalls = std::size_t{1} << 21;

} // namespace

Survey::OfShape &Survey::entryFor(std::string_view kernel, const LaunchShape &shape) {
  auto known = kernels_.find(kernel);
  if (known == kernels_.end())
    known = kernels_.try_emplace(std::string(kernel)).first;
  changed_ = true;
  return known->second[shape];
}

std::pair<Survey::Ticket, std::uint64_t>
Survey::submitted(const Kernel &kernel, const LaunchShape &shape, std::uint64_t scalars,
                  const LaunchOrigin &origin, bool isRecordable) {
  const std::scoped_lock lock(mutex_);
  OfShape &entry = entryFor(kernel.identity.name, shape);
  if (entry.scalars.size() < MostArgumentSets)
    entry.scalars.insert(scalars);
  const std::uint64_t number = launches_[&kernel]++;
  if (isRecordable && entry.submitted++ % entry.stride == 0)
    entry.numbers.push_back(number);
  if (entry.numbers.size() == MostLaunchNumbers) {
    for (std::size_t at = 0; at < MostLaunchNumbers / 2; ++at)
      entry.numbers[at] = entry.numbers[2 * at];
    entry.numbers.resize(MostLaunchNumbers / 2);
    entry.stride *= 2;
  }
  if (tickets_.size() < MostOrigins)
    return {tickets_.try_emplace(origin, tickets_.size()).first->second, number};
  const auto known = tickets_.find(origin);
  return {known != tickets_.end() ? known->second : 0, number};
}

void Survey::noteObstacle(const std::string &kernel, std::string_view why) {
  const std::scoped_lock lock(mutex_);
  obstacles_.try_emplace(kernel, why);
}

void Survey::hold(std::uint32_t call, Ticket ticket) {
  const std::scoped_lock lock(mutex_);
  if (ticket == (isFiltered_ ? LeftOut : 0)) // That is what a call without a ticket gets.
    return;
  held_.resize(HeldCalls);
  held_[call % HeldCalls] = {call, ticket};
}

Survey::Ticket Survey::ticketOf(std::uint32_t call) {
  const std::scoped_lock lock(mutex_);
  if (!held_.empty() && held_[call % HeldCalls].first == call)
    return held_[call % HeldCalls].second;
  return isFiltered_ ? LeftOut : 0;
}

void Survey::ran(std::string_view kernel, const LaunchShape &shape, Ticket ticket,
                 std::chrono::nanoseconds time) {
  if (ticket == LeftOut)
    return;
  std::unique_lock lock(mutex_);
  Total &total = entryFor(kernel, shape).byOrigin[ticket];
  ++total.launches;
  total.time += time;
  const bool due = std::chrono::steady_clock::now() >= nextSave_;
  lock.unlock();
  if (due)
    save();
}

Json Survey::toJson() {
  Json origins = Json::array();
  for (const auto &[origin, ticket] : tickets_)
    origins[ticket] = origin.toJson();
  Json kernels = Json::array();
  for (const auto &[name, entries] : kernels_) {
    Json shapes = Json::array();
    for (const auto &[shape, entry] : entries) {
      Json totals = Json::array();
      for (const auto &[ticket, total] : entry.byOrigin)
        totals.push_back({ticket, total.launches, total.time.count()});
      shapes.push_back(
          {{"grid", shape.grid},
           {"block", shape.block},
           {"shared_mem", shape.sharedBytes},
           {"argument_sets", entry.scalars.size()},
           {"middle",
            entry.numbers.empty() ? Json() : Json(entry.numbers[entry.numbers.size() / 2])},
           {"totals", totals}});
    }
    kernels.push_back({{"name", name}, {"shapes", shapes}});
  }
  return {{"origins", origins},
          {"kernels", kernels},
          {"obstacles", obstacles_},
          {"chains", chains.toJson()}};
}

void Survey::finish() {
  chains.endAll();
  std::unique_lock lock(mutex_);
  changed_ = !kernels_.empty();
  lock.unlock();
  save();
}

void Survey::save() {
  const std::scoped_lock alone(saving_);
  std::unique_lock lock(mutex_);
  if (!std::exchange(changed_, false))
    return;
  nextSave_ = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  const Json json = toJson();
  lock.unlock();
  replaceFile(path_, json.dump(-1, ' ', false, Json::error_handler_t::replace), path_ + ".new");
}

} // namespace mneme::recorder
