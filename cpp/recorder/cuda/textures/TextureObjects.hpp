#pragma once

#include "recorder/cuda/textures/Arrays.hpp"

namespace mneme::recorder::cuda {

/// The application's texture and surface objects. Within a context, both kinds take their handles
/// from one series. Any thread may use this.
class TextureObjects {
public:
  explicit TextureObjects(const Arrays &arrays) : arrays_(&arrays) {}

  /// A surface has neither `sampling` nor a `view`.
  void created(CUcontext context, std::uint64_t handle, const CUDA_RESOURCE_DESC &resource,
               const CUDA_TEXTURE_DESC *sampling, const CUDA_RESOURCE_VIEW_DESC *view);
  void destroyed(CUcontext context, std::uint64_t handle);
  void contextDestroyed(CUcontext context);

  /// These two leave out an object whose array has been destroyed. The handles ascend.
  [[nodiscard]] std::vector<TextureObject> allIn(CUcontext context) const;
  [[nodiscard]] std::optional<TextureObject> find(CUcontext context, std::uint64_t handle) const;

  /// The application has asked for a texture or surface reference, which has no handle.
  std::atomic<bool> hasReferences{false};

private:
  struct Entry {
    TextureObject object;
    std::weak_ptr<const Array> array;

    [[nodiscard]] bool isUsable() const { return !object.isInArray || !array.expired(); }
  };

  const Arrays *arrays_;
  mutable std::mutex mutex_; ///< Guards the entries.
  std::map<std::pair<CUcontext, std::uint64_t>, Entry> entries_;
};

} // namespace mneme::recorder::cuda
