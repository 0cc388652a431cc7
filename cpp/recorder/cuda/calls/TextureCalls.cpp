// Driver calls that make or end CUDA arrays, textures and surfaces.
#include "recorder/cuda/calls/DriverCallRows.hpp"

namespace mneme::recorder::cuda {
namespace {

template <class Parameters> void createdArray(const Site &site) {
  site.process->device.arrays.created(site.data->context, *site.parameters<Parameters>().pHandle);
}

void createdMipmap(const Site &site) {
  const auto &from = site.parameters<cuMipmappedArrayCreate_params>();
  site.process->device.arrays.created(site.data->context, *from.pHandle, from.numMipmapLevels);
}

void tookLevel(const Site &site) {
  const auto &from = site.parameters<cuMipmappedArrayGetLevel_params>();
  site.process->device.arrays.levelTaken(from.hMipmappedArray, from.level, *from.pLevelArray);
}

void createdTexture(const Site &site) {
  const auto &from = site.parameters<cuTexObjectCreate_params>();
  site.process->textures.created(site.data->context, *from.pTexObject, *from.pResDesc,
                                 from.pTexDesc, from.pResViewDesc);
}

void createdSurface(const Site &site) {
  const auto &from = site.parameters<cuSurfObjectCreate_params>();
  site.process->textures.created(site.data->context, *from.pSurfObject, *from.pResDesc, nullptr,
                                 nullptr);
}

// These two run before the call, since another thread may be given the same handle after it. Each
// of their calls takes only the handle.

void destroyingArray(const Site &site) {
  site.process->device.arrays.destroyed(site.parameters<const void *>());
}

void destroyingObject(const Site &site) {
  site.process->textures.destroyed(site.data->context, site.parameters<CUtexObject>());
}

void gotReference(const Site &site) { site.process->textures.hasReferences = true; }

// clang-format off
constexpr auto TextureRows = std::to_array<DriverCall>({
  MNEME_ROW(cuArrayCreate_v2, Ungated, nullptr, createdArray<cuArrayCreate_v2_params>)
  MNEME_ROW(cuArray3DCreate_v2, Ungated, nullptr, createdArray<cuArray3DCreate_v2_params>)
  MNEME_ROW(cuMipmappedArrayCreate, Ungated, nullptr, createdMipmap)
  MNEME_ROW(cuMipmappedArrayGetLevel, Ungated, nullptr, tookLevel)
  MNEME_ROW(cuTexObjectCreate, Ungated, nullptr, createdTexture)
  MNEME_ROW(cuSurfObjectCreate, Ungated, nullptr, createdSurface)
  MNEME_ROW(cuModuleGetTexRef, Ungated, nullptr, gotReference)
  MNEME_ROW(cuModuleGetSurfRef, Ungated, nullptr, gotReference)

  MNEME_ROW(cuArrayDestroy, Gated, nullptr, nullptr, nullptr, nullptr, destroyingArray)
  MNEME_ROW(cuMipmappedArrayDestroy, Gated, nullptr, nullptr, nullptr, nullptr, destroyingArray)
  MNEME_ROW(cuTexObjectDestroy, Gated, nullptr, nullptr, nullptr, nullptr, destroyingObject)
  MNEME_ROW(cuSurfObjectDestroy, Gated, nullptr, nullptr, nullptr, nullptr, destroyingObject)
});
// clang-format on

} // namespace

std::span<const DriverCall> textureCalls() { return TextureRows; }

} // namespace mneme::recorder::cuda
