// The recorder as a Kokkos tool. Kokkos looks these functions up in the library that
// KOKKOS_TOOLS_LIBS names.
#include "recorder/origin/Ranges.hpp"

#include <array>

namespace {

/// Only their addresses matter.
constexpr char LabelDomain = 0;
constexpr char RegionDomain = 1;
/// Kokkos reports the address of a header in front of a view's data, and the size of the data.
constexpr std::uint64_t HeaderSize = 128;

struct SpaceHandle {
  std::array<char, 64> name;
};

void beginKernel(const char *label, std::uint64_t *id) {
  *id = 0;
  mneme::recorder::pushRange(&LabelDomain, label, /*isLabel=*/true);
}

void endKernel() { mneme::recorder::popRange(&LabelDomain); }

} // namespace

// NOLINTBEGIN(readability-identifier-naming): Kokkos's names.
extern "C" {

/// Unless a tool declines, Kokkos waits for the device around every kernel.
void kokkosp_request_tool_settings(std::uint32_t /*count*/, bool *requiresGlobalFencing) {
  *requiresGlobalFencing = false;
}

void kokkosp_begin_parallel_for(const char *label, std::uint32_t /*device*/, std::uint64_t *id) {
  beginKernel(label, id);
}
void kokkosp_begin_parallel_reduce(const char *label, std::uint32_t /*device*/, std::uint64_t *id) {
  beginKernel(label, id);
}
void kokkosp_begin_parallel_scan(const char *label, std::uint32_t /*device*/, std::uint64_t *id) {
  beginKernel(label, id);
}
void kokkosp_end_parallel_for(std::uint64_t /*id*/) { endKernel(); }
void kokkosp_end_parallel_reduce(std::uint64_t /*id*/) { endKernel(); }
void kokkosp_end_parallel_scan(std::uint64_t /*id*/) { endKernel(); }

void kokkosp_push_profile_region(const char *name) {
  mneme::recorder::pushRange(&RegionDomain, name);
}
void kokkosp_pop_profile_region() { mneme::recorder::popRange(&RegionDomain); }

void kokkosp_allocate_data(SpaceHandle /*space*/, const char *label, const void *header,
                           std::uint64_t size) {
  const mneme::DeviceAddress begin = mneme::addressOf(header);
  mneme::recorder::nameArray({.begin = begin, .end = begin + (HeaderSize + size)}, label);
}
void kokkosp_deallocate_data(SpaceHandle /*space*/, const char * /*label*/, const void *header,
                             std::uint64_t /*size*/) {
  mneme::recorder::forgetArray(mneme::addressOf(header));
}
}
// NOLINTEND(readability-identifier-naming)
