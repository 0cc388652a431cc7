#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>

#define CHECK(call)                                                                                \
  do {                                                                                             \
    if (const int error = (call); error != 0) {                                                    \
      std::fprintf(stderr, "%s: error %d\n", #call, error);                                        \
      std::exit(3);                                                                                \
    }                                                                                              \
  } while (0)

constexpr size_t PageSize = size_t{2} << 20;

/// One array, with a mapping for each page and reserved addresses behind it.
inline void *mapPages(size_t count) {
  CHECK(cudaFree(nullptr));
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr base = 0;
  CHECK(cuMemAddressReserve(&base, (count + 5) * PageSize, 0, 0, 0));
  for (size_t i = 0; i < count; ++i) {
    CUmemGenericAllocationHandle handle = 0;
    CHECK(cuMemCreate(&handle, PageSize, &properties, 0));
    CHECK(cuMemMap(base + (i * PageSize), PageSize, 0, handle, 0));
    CHECK(cuMemSetAccess(base + (i * PageSize), PageSize, &access, 1));
  }
  return reinterpret_cast<void *>(base);
}
