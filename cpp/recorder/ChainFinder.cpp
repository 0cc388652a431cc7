#include "recorder/ChainFinder.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

namespace mneme::recorder {
namespace {

constexpr std::size_t LongestChain = 64;
constexpr std::size_t MostChains = 4096;
/// No allocation lies below this, and most other numbers do.
constexpr std::uint64_t LowestAddress = std::uint64_t{1} << 32;

/// Libraries' kernels that are bound by arithmetic or by a network. No chain has one.
bool isTunedLibraryKernel(const Kernel &kernel) {
  static const NamePattern pattern(
      "[gG]emm|gemv|nvjet|xmma|cutlass|cublas|cudnn|flash_|fmha|nccl|_fft");
  return pattern.matches(kernel.identity.name);
}

std::set<std::uint64_t> pointersIn(const Launch &launch, AllocationTable &allocations) {
  std::set<std::uint64_t> found;
  std::uint64_t word = 0;
  for (const std::string &argument : launch.arguments()) {
    for (std::size_t at = 0; at + sizeof word <= argument.size(); at += sizeof word) {
      std::memcpy(&word, &argument[at], sizeof word);
      if (word >= LowestAddress && allocations.holds(DeviceAddress{word}))
        found.insert(word);
    }
  }
  return found;
}

} // namespace

void ChainFinder::end(Open &chain) {
  if (chain.links.size() > 1 && (found_.size() < MostChains || found_.contains(chain.links))) {
    Found &found = found_[chain.links];
    if (std::has_single_bit(++found.count))
      found.typical = chain.firstNumber;
  }
  chain = {};
}

void ChainFinder::submitted(const Kernel &kernel, const Launch &launch, std::uint64_t number,
                            const void *stream, AllocationTable &allocations) {
  std::set<std::uint64_t> pointers = pointersIn(launch, allocations);
  const std::scoped_lock lock(mutex_);
  const auto [known, isNew] = isTuned_.try_emplace(&kernel);
  if (isNew)
    known->second = isTunedLibraryKernel(kernel);

  Open &chain = open_[stream];
  bool isLinked = false;
  bool isRepeat = false; // A loop has come round.
  for (std::size_t at = 0; at < chain.links.size(); ++at) {
    const std::set<std::uint64_t> &earlier = chain.pointers[at];
    isLinked |= std::ranges::any_of(pointers, [&](auto each) { return earlier.contains(each); });
    isRepeat |= chain.links[at].first == &kernel && (at == 0 || earlier == pointers);
  }
  if (known->second || !isLinked || isRepeat || chain.links.size() == LongestChain)
    end(chain);
  if (known->second)
    return;
  if (chain.links.empty())
    chain.firstNumber = number;
  chain.links.emplace_back(&kernel, launch.shape());
  chain.pointers.push_back(std::move(pointers));
}

void ChainFinder::endAll() {
  const std::scoped_lock lock(mutex_);
  for (auto &[stream, chain] : open_)
    end(chain);
  open_.clear();
}

Json ChainFinder::toJson() {
  const std::scoped_lock lock(mutex_);
  Json chains = Json::array();
  for (const auto &[links, found] : found_) {
    Json steps = Json::array();
    for (const auto &[kernel, shape] : links)
      steps.push_back({{"name", kernel->identity.name},
                       {"grid", shape.grid},
                       {"block", shape.block},
                       {"shared_mem", shape.sharedBytes}});
    chains.push_back({{"steps", steps}, {"count", found.count}, {"typical", found.typical}});
  }
  return chains;
}

} // namespace mneme::recorder
