/// \file
/// What runs an exported kernel. A folder holds CudaTarget.cpp or HostTarget.cpp.
#pragma once

#include "export/Manifest.hpp"

#include <algorithm>
#include <stdexcept>

namespace mneme::exported {

struct Span {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
};

/// Something else lies at a recorded address. A fresh process has another layout.
struct AddressTaken : std::runtime_error {
  using runtime_error::runtime_error;
};
struct MachineError : std::runtime_error {
  using runtime_error::runtime_error;
};
struct KernelError : std::runtime_error {
  using runtime_error::runtime_error;
};

/// The fewest aligned spans that cover the ascending extents.
inline std::vector<Span> roundOut(const std::vector<Span> &extents, std::uint64_t alignment) {
  std::vector<Span> spans;
  for (const Span &extent : extents) {
    const Span span{.begin = extent.begin / alignment * alignment,
                    .end = (extent.end + alignment - 1) / alignment * alignment};
    if (!spans.empty() && span.begin <= spans.back().end)
      spans.back().end = std::max(spans.back().end, span.end);
    else
      spans.push_back(span);
  }
  return spans;
}

namespace target {

/// Maps at least these ascending addresses, loads the kernel, and returns all that it mapped.
std::vector<Span> open(const Manifest &manifest, const std::vector<Span> &extents);
std::uint64_t findGlobal(const Manifest &manifest, const std::string &name);
void write(std::uint64_t address, const char *bytes, std::size_t size);
void read(std::uint64_t address, char *bytes, std::size_t size);
/// Runs the kernel to its end.
void launch(const Manifest &manifest, std::vector<void *> arguments);

} // namespace target
} // namespace mneme::exported
