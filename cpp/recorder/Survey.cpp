#include "recorder/Survey.hpp"

#include "binary/CodeImage.hpp"
#include "recorder/store/Files.hpp"

#include <nlohmann/json.hpp>

namespace mneme::recorder {

void Survey::add(std::string_view kernel, const LaunchShape &shape, std::chrono::nanoseconds time) {
  std::unique_lock lock(mutex_);
  auto known = kernels_.find(kernel);
  if (known == kernels_.end())
    known = kernels_.try_emplace(std::string(kernel)).first;
  Total &total = known->second[shape];
  ++total.launches;
  total.time += time;
  changed_ = true;
  const bool due = std::chrono::steady_clock::now() >= nextSave_;
  lock.unlock();
  if (due)
    save();
}

void Survey::save() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(changed_, false))
    return;
  nextSave_ = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  Json kernels = Json::array();
  for (const auto &[name, totals] : kernels_) {
    Json shapes = Json::array();
    for (const auto &[shape, total] : totals)
      shapes.push_back({{"grid", shape.grid},
                        {"block", shape.block},
                        {"shared_mem", shape.sharedBytes},
                        {"launches", total.launches},
                        {"nanoseconds", total.time.count()}});
    kernels.push_back({{"name", name}, {"demangled_name", demangle(name)}, {"shapes", shapes}});
  }
  replaceFile(path_, kernels.dump(-1, ' ', false, Json::error_handler_t::replace), path_ + ".new");
}

} // namespace mneme::recorder
