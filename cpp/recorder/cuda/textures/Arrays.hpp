#pragma once

#include "recorder/Vendor.hpp"
#include "recorder/cuda/Driver.hpp"

namespace mneme::recorder::cuda {

/// The bytes of one texel. It is 0 for a planar or compressed format.
std::size_t texelSizeOf(CUarray_format format, unsigned channels);

/// A CUDA array, or a mipmapped one.
struct Array {
  struct Level {
    CUarray handle;
    CUDA_ARRAY3D_DESCRIPTOR descriptor;
  };

  CUcontext context;
  std::vector<Level> levels;
  bool isMipmapped;
  /// The addresses at which a record has its texels: level after level, and row after row.
  Extent extent{};
  /// Why it cannot be recorded, or null. It then has no addresses.
  const char *obstacle = nullptr;
};

/// The application's CUDA arrays. No pointer leads to one, so each is given addresses that the
/// process does not use, and is then captured as any allocation is. Any thread may use this.
class Arrays {
public:
  /// What a CUarray or a CUmipmappedArray stands for.
  struct Part {
    /// Null if the application has not made it itself.
    std::shared_ptr<const Array> array;
    /// Set if it is one level of a mipmapped array.
    std::optional<unsigned> level;
  };

  explicit Arrays(const Driver &driver) : driver_(&driver) {}

  /// These two throw std::runtime_error.
  void created(CUcontext context, CUarray handle);
  void created(CUcontext context, CUmipmappedArray handle, unsigned mostLevels);
  void levelTaken(CUmipmappedArray whole, unsigned level, CUarray handle);
  void destroyed(const void *handle);
  void contextDestroyed(CUcontext context);
  [[nodiscard]] Part find(const void *handle) const;

  [[nodiscard]] static bool mayHold(DeviceAddress address);
  /// For addresses within one array. \throws std::runtime_error
  void read(Extent piece, char *destination) const;

private:
  void add(const void *handle, Array array);
  void forget(const std::function<bool(const Array &)> &isGone);

  const Driver *driver_;
  mutable std::mutex mutex_; ///< Guards the rest.
  std::map<const void *, Part> parts_;
  std::map<DeviceAddress, std::shared_ptr<const Array>> byAddress_;
};

} // namespace mneme::recorder::cuda
