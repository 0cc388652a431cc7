#include "recorder/hunt/NanSearch.hpp"

#include "recorder/memory/CopyRing.hpp"

#include <algorithm>

namespace mneme::recorder {
namespace {

/// The upper half of a wide NaN may be a narrow one too, so the wide types come first.
constexpr std::array AllFloats{BuiltinDType::F64, BuiltinDType::F32, BuiltinDType::BF16,
                               BuiltinDType::F16};

/// Parts of addresses often are patterns of 16 bits.
bool looksLikeAddress(std::string_view bytes) {
  std::uint64_t word = 0;
  return bytes.copy(reinterpret_cast<char *>(&word), sizeof word) == sizeof word &&
         word >> 33 != 0 && word >> 48 == 0;
}

} // namespace

void NanSearch::Classes::add(const NonFinite &found) {
  std::optional<NonFinite> &first = found.isNan ? nan : infinity;
  first = first ? first : found;
}

NanSearch::NanSearch(const std::string &demangledName, const DeviceState &state,
                     const Manifest &before, const Manifest &after, Device &device,
                     const std::filesystem::path &recordDirectory,
                     const std::vector<BuiltinDType> &wanted)
    : state_(&state), before_(memoriesOf(before)), after_(memoriesOf(after)), device_(&device),
      store_(storeIn(recordDirectory)), declared_(demangledName, state),
      ofInputs_{.wanted = {AllFloats.begin(), AllFloats.end()},
                .mentioned = declared_.mentioned(),
                .declaredAt = [this](DeviceAddress address) { return declared_.at(address); }} {
  std::ranges::copy(wanted, std::back_inserter(ofInputs_.mentioned));
  ofOutputs_ = ofInputs_;
  if (!wanted.empty())
    std::erase_if(ofOutputs_.wanted,
                  [&](auto type) { return std::ranges::count(wanted, type) == 0; });
}

std::string NanSearch::bytesBefore(const ChunkOf &chunk) {
  std::string bytes(chunk.extent().size(), '\0');
  store_.read(ChunkKey::of(*chunk.before, chunk.index), bytes.data());
  return bytes;
}

std::string NanSearch::bytesAfter(const ChunkOf &chunk) {
  const Extent extent = chunk.extent();
  char *slot = device_->slot(0);
  device_->gather({&extent, 1}, slot);
  return {slot, extent.size()};
}

std::vector<NanSearch::ChunkOf> NanSearch::suspects() {
  std::vector<ChunkOf> changed;
  std::vector<Extent> extents;
  for (std::size_t number = 0; number < before_.size(); ++number)
    for (ChunkOf chunk{.before = before_[number], .after = after_[number], .index = 0};
         chunk.index < chunk.before->digests.size(); ++chunk.index)
      if (chunk.hasChanged() && !ChunkKey::of(*chunk.after, chunk.index).isZeros())
        extents.push_back(changed.emplace_back(chunk).extent());
  std::vector<char> holdsAny(changed.size());
  streamThroughRing(*device_, extents, [&](unsigned /*lane*/, const Batch &batch) {
    batch.forEach([&](std::size_t index, std::string_view bytes) {
      holdsAny[index] = static_cast<char>(
          findNonFinite(bytes, extents[index].begin, ofOutputs_, [](auto &) { return true; }));
    });
  });
  std::vector<ChunkOf> found;
  for (std::size_t index = 0; index < changed.size(); ++index)
    if (holdsAny[index] != 0)
      found.push_back(changed[index]);
  return found;
}

NanSearch::Classes NanSearch::written() {
  Classes classes;
  for (const ChunkOf &chunk : suspects()) {
    const std::string before = bytesBefore(chunk);
    const std::string after = bytesAfter(chunk);
    const DeviceAddress begin = chunk.extent().begin;
    if (findNonFinite(after, begin, ofOutputs_, [&](const NonFinite &found) {
          const std::size_t size = elementSize(found.type);
          if (after.compare(found.address - begin, size, before, found.address - begin, size) != 0)
            classes.add(found);
          return classes.nan.has_value();
        }))
      break;
  }
  return classes;
}

NanSearch::Classes NanSearch::inArguments() const {
  Classes classes;
  for (const std::string_view argument : state_->outline.args)
    for (const BuiltinDType type : AllFloats)
      for (std::size_t at = 0; at < argument.size(); at += elementSize(type)) {
        const auto found = nonFiniteAt(argument.substr(at), type);
        // In a structure, the narrow NaNs are too often something else.
        const bool isDoubtful =
            elementSize(type) == 2 && argument.size() > 2 && found && found->isNan;
        if (found && !isDoubtful && !looksLikeAddress(argument.substr(at - (at % 8))))
          classes.add(*found);
      }
  return classes;
}

// If the launch has put a number where one of them was, the array is an output, and what it held is
// left over from its earlier use.
NanSearch::Classes NanSearch::inInput(const ChunkedMemory &before, const ChunkedMemory &after) {
  Classes classes;
  for (ChunkOf chunk{.before = &before, .after = &after, .index = 0};
       chunk.index < before.digests.size(); ++chunk.index) {
    if (ChunkKey::of(before, chunk.index).isZeros() || (classes.nan && !chunk.hasChanged()))
      continue;
    const DeviceAddress begin = chunk.extent().begin;
    std::string now;
    if (findNonFinite(bytesBefore(chunk), begin, ofInputs_, [&](const NonFinite &found) {
          classes.add(found);
          if (now.empty() && chunk.hasChanged())
            now = bytesAfter(chunk);
          return !now.empty() &&
                 !nonFiniteAt(std::string_view(now).substr(found.address - begin), found.type);
        }))
      return {};
  }
  return classes;
}

bool NanSearch::mayBeInput(const ChunkedMemory &memory) const {
  return std::ranges::none_of(state_->reached, [&](const Reached &each) {
    return !each.isPointedTo && std::ranges::count(each.parts, extentOf(memory)) != 0;
  });
}

NanSearch::Outcome NanSearch::run() {
  const Classes outputs = written();
  if (!outputs.nan && !outputs.infinity)
    return {};
  Classes inputs = inArguments();
  const auto explainsAll = [&] { return inputs.nan || (inputs.infinity && !outputs.nan); };
  for (std::size_t number = 0; number < before_.size() && !explainsAll(); ++number) {
    const Classes own =
        mayBeInput(*before_[number]) ? inInput(*before_[number], *after_[number]) : Classes{};
    for (const std::optional<NonFinite> &found : {own.nan, own.infinity})
      if (found)
        inputs.add(*found);
  }
  if (explainsAll())
    return {.made = std::nullopt, .passedNanOn = outputs.nan.has_value()};
  return {.made = outputs.nan ? outputs.nan : outputs.infinity};
}

} // namespace mneme::recorder
