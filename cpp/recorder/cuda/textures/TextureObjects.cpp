#include "recorder/cuda/textures/TextureObjects.hpp"

#include "binary/Hash.hpp"

#include <nlohmann/json.hpp>

namespace mneme::recorder::cuda {
namespace {

// Saved replacements hold the digest of a description, so its keys and their order must not change.
Json describeTexels(const char *kind, CUarray_format format, unsigned channels, Json levels) {
  return {{"Kind", kind},
          {"Format", format},
          {"Channels", channels},
          {"TexelSize", texelSizeOf(format, channels)},
          {"Levels", std::move(levels)}};
}

Json describeArray(const Arrays::Part &part) {
  Json levels = Json::array();
  for (const Array::Level &level : part.array->levels)
    levels.push_back({level.descriptor.Width, level.descriptor.Height, level.descriptor.Depth});
  const CUDA_ARRAY3D_DESCRIPTOR &first = part.array->levels.front().descriptor;
  Json fields = describeTexels(part.array->isMipmapped ? "mipmap" : "array", first.Format,
                               first.NumChannels, std::move(levels));
  fields["Flags"] = first.Flags;
  if (part.level)
    fields["Level"] = *part.level;
  return fields;
}

/// Also sets the object's memory.
Json describeLinear(const CUDA_RESOURCE_DESC &resource, TextureObject &object) {
  const auto &linear = resource.res.linear;
  const auto &pitched = resource.res.pitch2D; // It starts with the same three members.
  const std::size_t texel = texelSizeOf(linear.format, linear.numChannels);
  if (texel == 0) {
    object.obstacle = "memory in a video or block-compressed format";
    return Json::object();
  }
  const bool isPitched = resource.resType == CU_RESOURCE_TYPE_PITCH2D;
  const std::size_t width = isPitched ? pitched.width : linear.sizeInBytes / texel;
  const std::size_t height = isPitched ? pitched.height : 0;
  const std::size_t beforeLastRow = height == 0 ? 0 : (height - 1) * pitched.pitchInBytes;
  const DeviceAddress start{linear.devPtr};
  object.memory = {.begin = start, .end = start + (beforeLastRow + (width * texel))};
  Json fields = describeTexels(isPitched ? "pitched" : "linear", linear.format, linear.numChannels,
                               Json::array({{width, height, 0}}));
  if (isPitched)
    fields["Pitch"] = pitched.pitchInBytes;
  return fields;
}

} // namespace

void TextureObjects::created(CUcontext context, std::uint64_t handle,
                             const CUDA_RESOURCE_DESC &resource, const CUDA_TEXTURE_DESC *sampling,
                             const CUDA_RESOURCE_VIEW_DESC *view) {
  Entry entry;
  TextureObject &object = entry.object;
  object.handle = handle;
  object.isSurface = sampling == nullptr;
  Json fields = Json::object();
  if (resource.resType == CU_RESOURCE_TYPE_LINEAR || resource.resType == CU_RESOURCE_TYPE_PITCH2D) {
    fields = describeLinear(resource, object);
  } else if (const Arrays::Part part = arrays_->find(resource.res.array.hArray); part.array) {
    entry.array = part.array;
    object.isInArray = true;
    object.memory = part.array->extent;
    object.obstacle = part.array->obstacle;
    fields = describeArray(part);
  } else {
    object.obstacle = "an array from graphics interop or external memory";
  }
  if (sampling != nullptr)
    fields["Sampling"] =
        toHex({reinterpret_cast<const char *>(sampling), offsetof(CUDA_TEXTURE_DESC, reserved)});
  if (view != nullptr)
    fields["View"] = {
        view->format,           view->width,           view->height,     view->depth,
        view->firstMipmapLevel, view->lastMipmapLevel, view->firstLayer, view->lastLayer};
  object.digest = Hash().add(fields.dump()).value();
  object.description = std::make_shared<const Json>(std::move(fields));
  const std::scoped_lock lock(mutex_);
  entries_[{context, handle}] = std::move(entry);
}

void TextureObjects::destroyed(CUcontext context, std::uint64_t handle) {
  const std::scoped_lock lock(mutex_);
  entries_.erase({context, handle});
}

void TextureObjects::contextDestroyed(CUcontext context) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [&](const auto &each) { return each.first.first == context; });
}

std::vector<TextureObject> TextureObjects::allIn(CUcontext context) const {
  std::vector<TextureObject> found;
  const std::scoped_lock lock(mutex_);
  for (const auto &[key, entry] : entries_)
    if (key.first == context && entry.isUsable())
      found.push_back(entry.object);
  return found;
}

std::optional<TextureObject> TextureObjects::find(CUcontext context, std::uint64_t handle) const {
  const std::scoped_lock lock(mutex_);
  const auto known = entries_.find({context, handle});
  if (known == entries_.end() || !known->second.isUsable())
    return std::nullopt;
  return known->second.object;
}

} // namespace mneme::recorder::cuda
