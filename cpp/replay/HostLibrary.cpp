#include "replay/HostLibrary.hpp"

#include <algorithm>
#include <dlfcn.h>
#include <link.h>
#include <span>
#include <stdexcept>

namespace mneme::replay {
namespace {

struct LoadedObject {
  std::uint64_t bias;
  std::span<const ElfW(Phdr)> headers;
};

std::vector<LoadedObject> loadedObjects() {
  std::vector<LoadedObject> objects;
  ::dl_iterate_phdr(
      [](dl_phdr_info *info, std::size_t /*size*/, void *found) {
        static_cast<std::vector<LoadedObject> *>(found)->push_back(
            {.bias = info->dlpi_addr, .headers = {info->dlpi_phdr, info->dlpi_phnum}});
        return 0;
      },
      &objects);
  return objects;
}

/// The loader makes the start of a writable segment read-only once it has relocated it.
std::uint64_t firstWritableAddress(const LoadedObject &object, const ElfW(Phdr) & segment) {
  const std::uint64_t end = segment.p_vaddr + segment.p_memsz;
  for (const auto &header : object.headers)
    if (header.p_type == PT_GNU_RELRO && header.p_vaddr >= segment.p_vaddr && header.p_vaddr < end)
      return std::min(header.p_vaddr + header.p_memsz, end);
  return segment.p_vaddr;
}

} // namespace

HostLibrary::HostLibrary(const std::string &path) {
  const std::size_t loadedBefore = loadedObjects().size();
  // Deep binding keeps the library on its own variables where the worker has namesakes. Binding is
  // lazy because the library may call into an executable that is not here.
  handle_ = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL | RTLD_DEEPBIND);
  link_map *map = nullptr;
  if (handle_ == nullptr || ::dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void *>(&map)) != 0)
    throw std::runtime_error(::dlerror());
  bias_ = map->l_addr;

  const std::vector<LoadedObject> objects = loadedObjects();
  loadedOthers_ = objects.size() > loadedBefore + 1;
  const auto object = std::ranges::find(objects, bias_, &LoadedObject::bias);
  if (object == objects.end())
    throw std::runtime_error("the loader does not list it");
  const auto at = [this](std::uint64_t address) {
    return reinterpret_cast<char *>(bias_ + address);
  };
  for (const auto &header : object->headers) {
    if (header.p_type == PT_LOAD && (header.p_flags & PF_W) != 0) {
      char *start = at(firstWritableAddress(*object, header));
      writable_.push_back({.start = start, .bytes = {start, at(header.p_vaddr + header.p_memsz)}});
    } else if (header.p_type == PT_TLS && threadLocals() != nullptr) {
      firstThreadLocals_.assign(threadLocals(), header.p_memsz);
    } else if (header.p_type == PT_TLS) {
      firstThreadLocals_.assign(at(header.p_vaddr), header.p_filesz).resize(header.p_memsz);
    }
  }
}

char *HostLibrary::threadLocals() const {
  void *block = nullptr;
  ::dlinfo(handle_, RTLD_DI_TLS_DATA, static_cast<void *>(&block));
  return static_cast<char *>(block);
}

void HostLibrary::reset() const {
  for (const auto &[start, bytes] : writable_)
    std::ranges::copy(bytes, start);
  resetThreadLocals();
}

void HostLibrary::resetThreadLocals() const {
  if (char *block = threadLocals())
    std::ranges::copy(firstThreadLocals_, block);
}

} // namespace mneme::replay
