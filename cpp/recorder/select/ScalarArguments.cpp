#include "recorder/select/ScalarArguments.hpp"

#include "recorder/LoadedObject.hpp"

#include <cstring>

namespace mneme::recorder {
namespace {

constexpr std::size_t ArgumentWordSize = sizeof(std::uint64_t);
/// Pools of the driver lie from the first of these on, and all other memory from the second.
constexpr std::uint64_t LowestPoolAddress = std::uint64_t{1} << 32;
constexpr std::uint64_t LowestUsualAddress = std::uint64_t{1} << 46;
constexpr std::uint64_t AddressLimit = std::uint64_t{1} << 48;
/// The lower half of a real address is rarely below this.
constexpr std::uint32_t LargestSmallInteger = std::uint32_t{1} << 20;

/// The finaliser of SplitMix64.
std::uint64_t scrambled(std::uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

} // namespace

std::uint64_t ScalarArguments::Word::scalarIn(std::uint64_t value, AllocationTable &allocations) {
  constexpr auto Relaxed = std::memory_order_relaxed;
  if (!isPointer.load(Relaxed)) {
    if (value < LowestPoolAddress || value >= AddressLimit || value == lookalike.load(Relaxed))
      return value;
    if (value < LowestUsualAddress ? !allocations.holds(DeviceAddress{value})
                                   : !isMappedOnHost(value)) {
      lookalike.store(value, Relaxed);
      return value;
    }
    isPointer.store(true, Relaxed);
  }
  // The padding after an int often holds the upper half of an earlier pointer.
  const auto lowerHalf = static_cast<std::uint32_t>(value);
  return lowerHalf < LargestSmallInteger ? lowerHalf : 0;
}

void ScalarArguments::noteParameters(const Launch &launch) {
  const std::scoped_lock lock(mutex_);
  if (hasParameters_)
    return;
  parameters_ = launch.parameters();
  std::size_t count = 0;
  for (const Parameter &parameter : parameters_)
    count += parameter.size / ArgumentWordSize;
  words_ = std::vector<Word>(count);
  hasParameters_ = true;
}

std::uint64_t ScalarArguments::fingerprint(const Launch &launch,
                                           AllocationTable &allocations) noexcept try {
  if (!hasParameters_)
    noteParameters(launch);
  std::uint64_t sum = 0;
  std::uint64_t position = 0;
  const auto add = [&](std::uint64_t scalar) {
    position += 0x9e3779b97f4a7c15;
    sum += scalar != 0 ? scrambled(scalar ^ position) : 0;
  };
  auto word = words_.begin();
  for (const Parameter &parameter : parameters_) {
    std::string_view bytes = launch.argument(parameter);
    std::uint64_t value = 0;
    for (; bytes.size() >= ArgumentWordSize; bytes.remove_prefix(ArgumentWordSize)) {
      std::memcpy(&value, bytes.data(), sizeof value);
      add(word++->scalarIn(value, allocations));
    }
    value = 0;
    bytes.copy(reinterpret_cast<char *>(&value), sizeof value);
    // An empty functor takes one byte, which holds anything. Only a bool's values count there.
    add(parameter.size == 1 && value > 1 ? 0 : value);
  }
  return sum | 1;
} catch (const std::exception &) {
  return 1; // The driver refuses a launch whose arguments cannot be read.
}

} // namespace mneme::recorder
