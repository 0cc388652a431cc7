#pragma once

#include "recorder/cuda/Driver.hpp"

#include <map>
#include <mutex>
#include <optional>

namespace mneme::recorder::cuda {

/// A green context is a share of a GPU's multiprocessors. Its memory and its modules are those of
/// the GPU's primary context, and CUPTI reports its calls as that context's. Any thread may use it.
class GreenContexts {
public:
  struct Green {
    CUcontext primary;
    unsigned multiprocessors;
  };

  explicit GreenContexts(const Driver &driver) : driver_(&driver) {}

  /// These two throw std::runtime_error. They return the CUcontext that stands for it.
  CUcontext created(CUgreenCtx green, CUdevice device);
  CUcontext destroying(CUgreenCtx green);

  [[nodiscard]] bool exist() const;
  /// Nothing if the context is not a green one.
  [[nodiscard]] std::optional<Green> find(CUcontext context) const;
  /// The context that owns the memory and the modules which this one uses.
  [[nodiscard]] CUcontext ownerOf(CUcontext context) const;

private:
  const Driver *driver_;
  mutable std::mutex mutex_;
  std::map<CUcontext, Green> greens_;
};

} // namespace mneme::recorder::cuda
