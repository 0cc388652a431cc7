// NVIDIA does not document a fatbin's entries. tests/unit_tests/Ptx.cpp holds them to what nvcc
// writes.
#include "recorder/cuda/code/Ptx.hpp"

#include <algorithm>
#include <cstring>
#include <elf.h>

namespace mneme::recorder::cuda {
namespace {

constexpr std::uint32_t WrapperMagic = 0x466243b1;
constexpr std::uint32_t FatbinMagic = 0xba55ed50;
constexpr std::uint16_t PtxKind = 1;
constexpr std::uint16_t CubinKind = 2;
constexpr std::uint64_t OneArchitectureFlag = 1U << 20U;
constexpr std::uint64_t FamilyFlag = 1U << 21U;

/// What nvcc registers with the runtime.
struct Wrapper {
  std::uint32_t magic;
  std::uint32_t version;
  const void *fatbin;
};

struct FatbinHeader {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t headerSize;
  std::uint64_t entriesSize;
};

/// The start of an entry's header.
struct EntryHeader {
  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t headerSize;
  std::uint64_t payloadSize;
  std::array<std::uint32_t, 3> unused;
  std::uint32_t architecture;
  std::uint64_t name;
  std::uint64_t flags;
};

CodeTarget targetOf(const EntryHeader &entry) {
  CodeTarget target{.architecture = entry.architecture};
  if ((entry.flags & OneArchitectureFlag) != 0)
    target.reach = CodeTarget::Reach::OneArchitecture;
  else if ((entry.flags & FamilyFlag) != 0)
    target.reach = CodeTarget::Reach::Family;
  return target;
}

bool isOfFamily(const CodeTarget &target, unsigned architecture) {
  return target.architecture / 10 == architecture / 10;
}

/// Whether a GPU of this architecture can compile PTX for that target.
bool fits(const CodeTarget &target, unsigned architecture) {
  if (target.reach == CodeTarget::Reach::OneArchitecture)
    return target.architecture == architecture;
  return target.architecture <= architecture &&
         (target.reach != CodeTarget::Reach::Family || isOfFamily(target, architecture));
}

template <class T> T loadFrom(const void *pointer) {
  T value;
  std::memcpy(&value, pointer, sizeof value);
  return value;
}

Ptx ptxInFatbin(std::string_view image) {
  auto header = loadFrom<FatbinHeader>(image.data());
  if (header.headerSize > image.size())
    return {};
  Ptx found;
  for (std::string_view rest = image.substr(header.headerSize, header.entriesSize);
       rest.size() >= sizeof(EntryHeader);) {
    const auto entry = loadFrom<EntryHeader>(rest.data());
    if (entry.headerSize < sizeof entry || entry.headerSize > rest.size() ||
        entry.payloadSize > rest.size() - entry.headerSize)
      return {};
    header.headerSize = sizeof header;
    header.entriesSize = entry.headerSize + entry.payloadSize;
    if (entry.kind == CubinKind)
      found.compiled.insert(targetOf(entry));
    if (entry.kind == PtxKind)
      found.forms[targetOf(entry)] = {
          .bytes = std::string(reinterpret_cast<const char *>(&header), sizeof header)
                       .append(rest.substr(0, header.entriesSize)),
          .extension = ".fatbin"};
    rest.remove_prefix(header.entriesSize);
  }
  return found;
}

} // namespace

Ptx ptxIn(std::string_view image) {
  if (image.size() >= sizeof(FatbinHeader) && loadFrom<std::uint32_t>(image.data()) == FatbinMagic)
    return ptxInFatbin(image);
  if (image.starts_with(ELFMAG) || image.find(".version") == std::string_view::npos)
    return {};
  return {.forms = {{CodeTarget(), {.bytes = std::string(image), .extension = ".ptx"}}},
          .compiled = {}};
}

const PortableCode *Ptx::formFor(unsigned architecture) const {
  const auto running = std::find_if(compiled.rbegin(), compiled.rend(), [&](const auto &target) {
    return fits(target, architecture) && isOfFamily(target, architecture);
  });
  if (running != compiled.rend() && forms.contains(*running))
    return &forms.at(*running);
  const auto newest = std::find_if(forms.rbegin(), forms.rend(), [&](const auto &form) {
    return fits(form.first, architecture);
  });
  return newest == forms.rend() ? nullptr : &newest->second;
}

std::string_view imageAt(const void *pointer) {
  if (loadFrom<std::uint32_t>(pointer) == WrapperMagic)
    pointer = loadFrom<Wrapper>(pointer).fatbin;
  const auto *bytes = static_cast<const char *>(pointer);
  if (loadFrom<std::uint32_t>(pointer) == FatbinMagic) {
    const auto header = loadFrom<FatbinHeader>(pointer);
    return {bytes, header.headerSize + header.entriesSize};
  }
  return std::memcmp(bytes, ELFMAG, SELFMAG) == 0 ? "" : bytes;
}

void PtxRegistry::loaded(const void *handle, Ptx ptx) {
  Entry entry{.owner = handle, .ptx = std::make_shared<const Ptx>(std::move(ptx))};
  const std::scoped_lock lock(mutex_);
  entries_[handle] = std::move(entry);
}

void PtxRegistry::unloaded(const void *handle) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [handle](const auto &entry) { return entry.second.owner == handle; });
}

void PtxRegistry::belongsTo(const void *part, const void *whole) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = entries_.find(whole); found != entries_.end())
    entries_[part] = found->second;
}

std::shared_ptr<const PortableCode> PtxRegistry::of(const void *module,
                                                    unsigned architecture) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(module);
  if (found == entries_.end())
    return nullptr;
  const std::shared_ptr<const Ptx> &ptx = found->second.ptx;
  const PortableCode *form = ptx->formFor(architecture);
  return form == nullptr ? nullptr : std::shared_ptr<const PortableCode>(ptx, form);
}

} // namespace mneme::recorder::cuda
