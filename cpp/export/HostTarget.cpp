#include "export/Target.hpp"
#include "mneme/MnemeHost.hpp"

#include <cstring>
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

namespace mneme::exported::target {
namespace {

std::uint64_t bias = 0;

void *load(const char *path) {
  void *library = ::dlopen(path, RTLD_LAZY | RTLD_DEEPBIND);
  if (library == nullptr)
    throw MachineError(::dlerror());
  return library;
}

host::Dim3 place(std::size_t number, host::Dim3 size) {
  return {number % size.x, number / size.x % size.y, number / size.x / size.y};
}

} // namespace

std::vector<Span> open(const Manifest & /*manifest*/, const std::vector<Span> &extents) {
  std::vector<Span> widened = extents; // A write just outside must land where it is noticed.
  for (Span &extent : widened)
    extent = {.begin = extent.begin - 1, .end = extent.end + 1};
  std::vector<Span> spans = roundOut(widened, ::sysconf(_SC_PAGESIZE));
  for (const auto &[begin, end] : spans) {
    auto *wanted = reinterpret_cast<void *>(begin);
    if (::mmap(wanted, end - begin, PROT_READ | PROT_WRITE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != wanted)
      throw AddressTaken("a recorded address is taken");
  }
  load("./libmnemert.so");
  link_map *map = nullptr;
  if (::dlinfo(load("./kernel.so"), RTLD_DI_LINKMAP, static_cast<void *>(&map)) != 0)
    throw MachineError(::dlerror());
  bias = map->l_addr;
  return spans;
}

std::uint64_t findGlobal(const Manifest &manifest, const std::string &name) {
  return bias + manifest.settings.at("global " + name);
}

void write(std::uint64_t address, const char *bytes, std::size_t size) {
  std::memcpy(reinterpret_cast<void *>(address), bytes, size);
}

void read(std::uint64_t address, char *bytes, std::size_t size) {
  std::memcpy(bytes, reinterpret_cast<const void *>(address), size);
}

void launch(const Manifest &manifest, std::vector<void *> arguments) {
  const auto kernel =
      reinterpret_cast<host::detail::AnyKernel>(bias + manifest.settings.at("KernelOffset"));
  const auto invoke =
      reinterpret_cast<host::detail::Invoker>(bias + manifest.settings.at("InvokerOffset"));
  const host::Dim3 grid{manifest.grid[0], manifest.grid[1], manifest.grid[2]};
  const host::Dim3 block{manifest.block[0], manifest.block[1], manifest.block[2]};
  for (std::size_t number = 0; number < grid.count() * block.count(); ++number)
    invoke(kernel,
           {.block = place(number / block.count(), grid),
            .thread = place(number % block.count(), block),
            .gridSize = grid,
            .blockSize = block},
           arguments.data());
}

} // namespace mneme::exported::target
