#include "replay/HostReplay.hpp"
#include "bindings/Bindings.hpp"

#include <cstring>
#include <nanobind/stl/array.h>
#include <nanobind/stl/vector.h>

namespace mneme::bindings {

void bindHostReplay(nb::module_ &module) {
  using namespace nb::literals;
  using Triple = std::array<unsigned, 3>;

  module.def(
      "host_map_at",
      [](std::uint64_t address, std::size_t size) {
        return replay::mapAt(DeviceAddress{address}, size);
      },
      "address"_a, "size"_a);
  module.def(
      "host_write",
      [](std::uintptr_t address, const ReadableBytes &source) {
        const nb::gil_scoped_release unlocked;
        std::memcpy(reinterpret_cast<void *>(address), source.data(), source.size());
      },
      "address"_a, "source"_a);
  module.def(
      "host_read",
      [](std::uintptr_t address, const WritableBytes &destination) {
        std::memcpy(destination.data(), reinterpret_cast<void *>(address), destination.size());
      },
      "address"_a, "destination"_a.noconvert());
  module.def(
      "host_load_library",
      [](const nb::bytes &path) { return replay::loadLibrary(toString(path)); }, "path"_a);
  module.def(
      "host_run_kernel",
      [](std::uint64_t kernel, std::uint64_t invoker, Triple grid, Triple block,
         const std::vector<nb::bytes> &arguments) {
        std::vector<std::string> copies;
        copies.reserve(arguments.size());
        for (const nb::bytes &argument : arguments)
          copies.push_back(toString(argument));
        const nb::gil_scoped_release unlocked;
        return replay::runKernel(DeviceAddress{kernel}, DeviceAddress{invoker},
                                 {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]},
                                 copies);
      },
      "kernel"_a, "invoker"_a, "grid"_a, "block"_a, "arguments"_a);
}

} // namespace mneme::bindings
