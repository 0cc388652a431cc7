#include "recorder/LoadedObject.hpp"

#include "mneme/MnemeSnapshotStream.hpp"

#include <dlfcn.h>
#include <fstream>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

namespace mneme::recorder {

std::optional<LoadedObject> LoadedObject::containing(const void *address) {
  Dl_info info{};
  void *entry = nullptr;
  if (::dladdr1(address, &info, &entry, RTLD_DL_LINKMAP) == 0)
    return std::nullopt;
  const auto *map = static_cast<const link_map *>(entry);
  return LoadedObject{.name = map->l_name, .bias = map->l_addr};
}

bool isMappedOnHost(std::uint64_t address) {
  unsigned char isResident = 0;
  return ::mincore(reinterpret_cast<void *>(address - (address % ::getpagesize())), 1,
                   &isResident) == 0;
}

// The loader's name for a file may be relative to a directory that the program has left since.
std::shared_ptr<const CodeImage> readMappedFile(const void *address) {
  const std::uint64_t wanted = toInteger(addressOf(address));
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const std::uint64_t begin = std::stoull(line, nullptr, 16);
    const std::uint64_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    const std::size_t path = line.find('/');
    if (begin <= wanted && wanted < end && path != std::string::npos)
      return std::make_shared<CodeImage>(
          std::string(SnapshotInput::open(line.substr(path)).rest()));
  }
  throw std::runtime_error("the kernel's code does not come from a file");
}

} // namespace mneme::recorder
