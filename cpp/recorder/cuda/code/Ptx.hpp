#pragma once

#include "recorder/Vendor.hpp"

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string_view>

namespace mneme::recorder::cuda {

/// What code is compiled for. Of several that fit a GPU, the driver prefers the greatest.
struct CodeTarget {
  /// As in sm_90, sm_100f and sm_90a.
  enum class Reach : std::uint8_t { LaterGpus, Family, OneArchitecture };

  /// Such as 90.
  unsigned architecture = 0;
  Reach reach = Reach::LaterGpus;

  auto operator<=>(const CodeTarget &) const = default;
};

/// The PTX in what a program hands to the driver.
struct Ptx {
  /// Each is text, or a fatbin that holds nothing else, since its compression is not documented.
  std::map<CodeTarget, PortableCode> forms;
  /// The targets of the machine code that comes with it.
  std::set<CodeTarget> compiled;

  /// The form with the target of the machine code that runs on a GPU of this architecture. If there
  /// is none, the newest that the GPU could compile; or else null.
  [[nodiscard]] const PortableCode *formFor(unsigned architecture) const;
};

/// A cubin holds no PTX, and neither does a damaged image.
Ptx ptxIn(std::string_view image);
/// The bytes behind a pointer that the driver has loaded code from. Empty for a cubin.
std::string_view imageAt(const void *pointer);

/// The PTX of the loaded libraries and modules. Any thread may use it.
class PtxRegistry {
public:
  /// \param handle A CUlibrary or a CUmodule.
  void loaded(const void *handle, Ptx ptx);
  void unloaded(const void *handle);
  /// Gives a module or a kernel the PTX of the library, or of the library's kernel, behind `whole`.
  void belongsTo(const void *part, const void *whole);

  /// As Ptx::formFor.
  [[nodiscard]] std::shared_ptr<const PortableCode> of(const void *module,
                                                       unsigned architecture) const;

private:
  struct Entry {
    const void *owner;
    std::shared_ptr<const Ptx> ptx;
  };

  mutable std::mutex mutex_;
  std::map<const void *, Entry> entries_;
};

} // namespace mneme::recorder::cuda
