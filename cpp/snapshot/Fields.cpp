#include "snapshot/Fields.hpp"

#include <algorithm>
#include <limits>
#include <set>

namespace mneme::detail {
namespace {

template <class Enum> std::string number(Enum value) {
  return std::to_string(static_cast<unsigned>(value));
}

std::string encodeString(const std::string &text) { return encodeWord(text.size()) + text; }

} // namespace

std::uint64_t takeLimitedCount(SnapshotInput &input, std::uint64_t leastItemSize,
                               const char *what) {
  const std::uint64_t count = input.takeCount(leastItemSize, what);
  if (count > MostEntries)
    input.fail(std::string("impossible count: ") + what + " is " + std::to_string(count) +
               ", and the limit is " + std::to_string(MostEntries));
  return count;
}

DeviceAddress takeAddress(SnapshotInput &input, std::uint64_t size) {
  const auto address = input.takeValue<DeviceAddress>("an address");
  if (size > std::numeric_limits<std::uint64_t>::max() - toInteger(address))
    input.fail("impossible size: " + std::to_string(size) + " bytes at " + toString(address) +
               " pass the end of the address space");
  return address;
}

Metadata takeMetadata(SnapshotInput &input) {
  Metadata metadata;
  metadata.builtin = input.takeValue<BuiltinDType>("a data type");
  metadata.threshold = input.takeValue<double>("a threshold");
  metadata.threshold_kind = input.takeValue<ThresholdKind>("a threshold kind");
  metadata.norm = input.takeValue<Norm>("a norm");
  if (const auto length = input.takeValue<std::uint64_t>("a tag's length"))
    metadata.tag = input.take(length, "a tag");
  if (elementSize(metadata.builtin) == 0)
    input.fail("unknown data type " + number(metadata.builtin));
  if (metadata.threshold_kind > ThresholdKind::Relative)
    input.fail("unknown threshold kind " + number(metadata.threshold_kind));
  if (metadata.norm > Norm::Linf)
    input.fail("unknown norm " + number(metadata.norm));
  return metadata;
}

Declared<Global> takeGlobalField(SnapshotInput &input) {
  Declared<Global> global{};
  const auto nameLength = input.takeValue<std::uint64_t>("the length of a global's name");
  global.entry.name = input.take(nameLength, "a global's name");
  global.size = input.takeValue<std::uint64_t>("a global's size");
  global.entry.address = takeAddress(input, global.size);
  return global;
}

Declared<Blob> takeBlobField(SnapshotInput &input) {
  Declared<Blob> blob{};
  blob.entry.reservedSize = input.takeValue<std::uint64_t>("a buffer's reserved size");
  blob.size = input.takeValue<std::uint64_t>("a buffer's size");
  blob.entry.address = takeAddress(input, blob.size);
  return blob;
}

std::vector<std::string> takeArguments(SnapshotInput &input) {
  std::vector<std::string> arguments;
  for (auto left = takeLimitedCount(input, WordSize, "the number of arguments"); left > 0; --left) {
    const auto size = input.takeValue<std::uint64_t>("an argument's size");
    arguments.emplace_back(input.take(size, "an argument"));
  }
  return arguments;
}

std::string encodeMetadata(const Metadata &metadata) {
  return encodeValue(metadata.builtin) + encodeValue(metadata.threshold) +
         encodeValue(metadata.threshold_kind) + encodeValue(metadata.norm) +
         encodeString(metadata.tag.value_or(""));
}

std::string encodeGlobalField(const std::string &name, std::uint64_t size, DeviceAddress address) {
  return encodeString(name) + encodeWord(size) + encodeValue(address);
}

std::string encodeGlobalField(const Global &global) {
  return encodeGlobalField(global.name, global.contents->size(), global.address);
}

std::string encodeBlobField(const Blob &blob) {
  return encodeWord(blob.reservedSize) + encodeWord(blob.contents->size()) +
         encodeValue(blob.address);
}

std::string encodeArguments(const std::vector<std::string> &arguments) {
  std::string bytes = encodeWord(arguments.size());
  for (const std::string &argument : arguments)
    bytes += encodeString(argument);
  return bytes;
}

void expectBase(const SnapshotInput &diff, const Snapshot *base) {
  if (base == nullptr)
    diff.fail("this is a diff, which needs its prologue as the base");
  if (base->kind == SnapshotKind::Diff)
    failBase(diff, *base, "is itself a diff");
}

void failBase(const SnapshotInput &diff, const Snapshot &base, const std::string &why) {
  diff.fail("wrong base: " + base.file + " " + why + "; give the prologue of the same launch");
}

void sortAndCheckEntries(Snapshot &snapshot, const SnapshotInput &input) {
  std::set<std::string_view> names;
  for (const Global &global : snapshot.globals)
    if (!names.insert(global.name).second)
      input.fail("the global " + global.name + " is listed twice");

  std::ranges::sort(snapshot.blobs, {}, &Blob::address);
  const auto overlap =
      std::ranges::adjacent_find(snapshot.blobs, [](const Blob &low, const Blob &high) {
        return low.address == high.address || low.address + low.contents->size() > high.address;
      });
  if (overlap != snapshot.blobs.end())
    input.fail("the buffers at " + toString(overlap->address) + " and " +
               toString(std::next(overlap)->address) + " overlap");
}

} // namespace mneme::detail
