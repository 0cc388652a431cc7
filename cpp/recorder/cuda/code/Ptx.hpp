#pragma once

#include "recorder/Vendor.hpp"

#include <map>
#include <memory>
#include <mutex>
#include <string_view>

namespace mneme::recorder::cuda {

/// The PTX in what a program hands to the driver, by the architecture that it is for, such as 90.
/// Each is text, or a fatbin that holds nothing else, since its compression is not documented.
using Ptx = std::map<unsigned, PortableCode>;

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

  /// The newest that a GPU of this architecture could compile, or null.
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
