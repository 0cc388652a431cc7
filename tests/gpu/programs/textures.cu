// Textures and surfaces of every kind. Each case prints a sum of its results, and how many of its
// launches ran an edit.
#define CUDA_ENABLE_DEPRECATED
#include "cases.hpp"
#include "texture_kernels.cuh"

constexpr int Width = 40;
constexpr int Height = 24;
constexpr int Depth = 6;
constexpr int Kinds = 13;
constexpr int Count = 256;

struct Textures {
  cudaTextureObject_t line, plane, volume, lines, planes, cube, cubes, mipmap, pitched, bytes, view;
};
struct Surfaces {
  cudaSurfaceObject_t line, volume, planes, level;
};

extern "C" {
__global__ void sampleAll(Textures all, const cudaTextureObject_t *inMemory, float *y) {
  const auto i = static_cast<int>(threadIdx.x);
  const float u = static_cast<float>(i) / Count;
  const float v = static_cast<float>(i * 7 % Count) / Count;
  const float values[Kinds] = {tex1D<float>(all.line, u),
                               tex2D<float>(all.plane, u, v),
                               tex3D<float>(all.volume, u, v, u * v),
                               tex1DLayered<float>(all.lines, u, i % Depth),
                               tex2DLayered<float>(all.planes, u, v, i % Depth),
                               texCubemap<float>(all.cube, u - 0.5F, v - 0.5F, 0.3F - (u * v)),
                               texCubemapLayered<float>(all.cubes, u - 0.5F, v - 0.5F, 0.1F, i % 2),
                               tex2DLod<float>(all.mipmap, u, v, 3 * u),
                               tex2D<float>(all.pitched, u, v),
                               tex2D<float4>(all.bytes, u, v).z,
                               tex2DLayered<float>(all.view, u, v, i % 2),
                               tex2D<float>(inGlobal, u, v),
                               tex2D<float>(inMemory[i % 2], u, v)};
  for (int kind = 0; kind < Kinds; ++kind)
    y[(kind * Count) + i] = values[kind];
}

__global__ void writeAll(Surfaces all) {
  const auto x = static_cast<int>(threadIdx.x);
  const auto value = static_cast<float>(-x);
  surf1Dwrite(surf1Dread<float>(all.line, 4 * x) + 1, all.line, 4 * x);
  surf3Dwrite(value, all.volume, 4 * x, 2, 3);
  surf2DLayeredwrite(value, all.planes, 4 * x, 4, 5);
  surf2Dwrite(value, all.level, 4 * x, 1);
}
}

/// No two calls give the same.
static std::vector<float> someFloats(size_t count) {
  static size_t calls = 0;
  std::vector<float> values(count);
  ++calls;
  for (size_t i = 0; i < count; ++i)
    values[i] = static_cast<float>(calls) + (static_cast<float>(i * 37 % 1009) / 1024);
  return values;
}

static void fill(cudaArray_t array) {
  cudaExtent extent{};
  CHECK(cudaArrayGetInfo(nullptr, &extent, nullptr, array));
  cudaMemcpy3DParms copy{};
  copy.extent = {extent.width, std::max<size_t>(extent.height, 1),
                 std::max<size_t>(extent.depth, 1)};
  std::vector<float> values = someFloats(extent.width * copy.extent.height * copy.extent.depth);
  copy.srcPtr = {values.data(), extent.width * sizeof(float), extent.width, copy.extent.height};
  copy.dstArray = array;
  copy.kind = cudaMemcpyHostToDevice;
  CHECK(cudaMemcpy3D(&copy));
}

template <class Texel = float>
static cudaResourceDesc array(cudaExtent extent, unsigned flags = 0) {
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<Texel>();
  cudaResourceDesc resource{};
  CHECK(cudaMalloc3DArray(&resource.res.array.array, &format, extent, flags));
  fill(resource.res.array.array);
  return resource;
}

static cudaResourceDesc levelOf(const cudaResourceDesc &whole, unsigned level) {
  cudaResourceDesc resource{};
  CHECK(cudaGetMipmappedArrayLevel(&resource.res.array.array, whole.res.mipmap.mipmap, level));
  return resource;
}

static cudaResourceDesc mipmap() {
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  cudaResourceDesc resource{};
  resource.resType = cudaResourceTypeMipmappedArray;
  CHECK(cudaMallocMipmappedArray(&resource.res.mipmap.mipmap, &format, {Width, Height, 0}, 4,
                                 cudaArraySurfaceLoadStore));
  for (unsigned level = 0; level < 4; ++level)
    fill(levelOf(resource, level).res.array.array);
  return resource;
}

static cudaResourceDesc pitched() {
  cudaResourceDesc resource{};
  resource.resType = cudaResourceTypePitch2D;
  resource.res.pitch2D = {onDevice(someFloats(size_t{64} * Height)), cudaCreateChannelDesc<float>(),
                          Width, Height, 64 * sizeof(float)};
  return resource;
}

static cudaTextureObject_t fetching(float *memory, size_t count) {
  cudaResourceDesc resource{};
  resource.resType = cudaResourceTypeLinear;
  resource.res.linear = {memory, cudaCreateChannelDesc<float>(), count * sizeof(float)};
  const cudaTextureDesc sampling{};
  cudaTextureObject_t object = 0;
  CHECK(cudaCreateTextureObject(&object, &resource, &sampling, nullptr));
  return object;
}

static cudaTextureDesc smoothly() {
  cudaTextureDesc sampling{};
  sampling.addressMode[0] = cudaAddressModeMirror;
  sampling.filterMode = sampling.mipmapFilterMode = cudaFilterModeLinear;
  sampling.normalizedCoords = 1;
  sampling.maxMipmapLevelClamp = 3;
  return sampling;
}

static cudaTextureObject_t textureOf(const cudaResourceDesc &resource,
                                     const cudaTextureDesc &sampling = smoothly(),
                                     const cudaResourceViewDesc *view = nullptr) {
  cudaTextureObject_t object = 0;
  CHECK(cudaCreateTextureObject(&object, &resource, &sampling, view));
  return object;
}

static cudaSurfaceObject_t surfaceOf(const cudaResourceDesc &resource) {
  cudaSurfaceObject_t object = 0;
  CHECK(cudaCreateSurfaceObject(&object, &resource));
  return object;
}

static bool report(const float *results, size_t count, const int *witness) {
  std::vector<float> values(count);
  const int witnessed = valueAt(witness);
  CHECK(cudaMemcpy(values.data(), results, count * sizeof(float), cudaMemcpyDefault));
  double sum = 0;
  for (size_t i = 0; i < count; ++i)
    sum += values[i] * static_cast<double>(1 + (i % 97));
  std::printf("sum %.17g\nwitnessed %d\n", sum, witnessed);
  return true;
}

static bool kinds() {
  const cudaTextureObject_t gone = textureOf(array({8, 8, 0}));
  textureOf(array({2048, 2048, 0})); // No launch can reach it.
  cudaTextureDesc asFloats = smoothly();
  asFloats.readMode = cudaReadModeNormalizedFloat;
  const cudaResourceDesc planes = array({Width, Height, Depth}, cudaArrayLayered);
  const cudaResourceViewDesc view{cudaResViewFormatFloat1, Width, Height, Depth, 0, 0, 2, 3, {}};
  const Textures textures{textureOf(array({Width, 0, 0})),
                          textureOf(array({300, 200, 0})),
                          textureOf(array({Width, Height, 40})),
                          textureOf(array({Width, 0, Depth}, cudaArrayLayered)),
                          textureOf(planes),
                          textureOf(array({8, 8, 6}, cudaArrayCubemap)),
                          textureOf(array({8, 8, 12}, cudaArrayCubemap | cudaArrayLayered)),
                          textureOf(mipmap()),
                          textureOf(pitched()),
                          textureOf(array<uchar4>({Width, Height, 0}), asFloats),
                          textureOf(planes, smoothly(), &view)};
  const cudaTextureObject_t own = textureOf(array({Width, Height, 0}));
  CHECK(cudaMemcpyToSymbol(inGlobal, &own, sizeof own));
  const auto *inMemory = onDevice<cudaTextureObject_t>(
      {textureOf(array({Width, Height, 0})), textureOf(array({Width, Height, 0}))});
  const unsigned flags = cudaArraySurfaceLoadStore;
  const Surfaces surfaces{surfaceOf(array({Width, 0, 0}, flags)),
                          surfaceOf(array({Width, Height, Depth}, flags)),
                          surfaceOf(array({Width, Height, Depth}, flags | cudaArrayLayered)),
                          surfaceOf(levelOf(mipmap(), 1))};
  CHECK(cudaDestroyTextureObject(gone));
  float *y = onDevice(std::vector<float>(size_t{Kinds} * Count));
  sampleAll<<<1, Count>>>(textures, inMemory, y);
  writeAll<<<1, 16>>>(surfaces);
  return report(y, size_t{Kinds} * Count, zeros(1));
}

/// Four launches pass two arrays back and forth. Then one has a shorter texture, and one's texture
/// shows the array that it writes, in a part that it does not.
static bool linear() {
  constexpr int Length = 4096;
  int *witness = zeros(1);
  float *memory[] = {onDevice(someFloats(Length)), onDevice(someFloats(Length))};
  const cudaTextureObject_t both[] = {fetching(memory[0], Length), fetching(memory[1], Length)};
  for (int step = 0; step < 4; ++step)
    neighbours<<<Length / Count, Count>>>(both[step % 2], memory[1 - (step % 2)], Length, witness);
  neighbours<<<Length / Count, Count>>>(fetching(memory[0], 1024), memory[1], Length, witness);
  neighbours<<<1, Count>>>(both[1], memory[1] + 1024, Count, witness);
  return report(memory[1], Length, witness);
}

/// The global holds another texture for each launch. The last one is shorter.
static bool global() {
  int *witness = zeros(1);
  float *y = onDevice(someFloats(size_t{3} * Count));
  for (size_t step = 0; step < 3; ++step) {
    const cudaTextureObject_t x = fetching(onDevice(someFloats(Count)), step < 2 ? Count : 64);
    CHECK(cudaMemcpyToSymbol(inGlobal, &x, sizeof x));
    fromGlobal<<<1, Count>>>(y + (step * Count), witness);
  }
  return report(y, size_t{3} * Count, witness);
}

/// Each frame makes its own objects, under new handles. The last one's texture has a border.
static bool frames() {
  int *witness = zeros(1);
  float *results = onDevice(std::vector<float>(size_t{3} * Width * Height));
  for (int frame = 0; frame < 3; ++frame) {
    cudaTextureDesc sampling{};
    sampling.addressMode[0] = frame == 2 ? cudaAddressModeBorder : cudaAddressModeClamp;
    const cudaTextureObject_t image = textureOf(array({Width, Height, 0}), sampling);
    const cudaResourceDesc result = array({Width, Height, 0}, cudaArraySurfaceLoadStore);
    const cudaSurfaceObject_t surface = surfaceOf(result);
    for (int again = 0; again < 2; ++again)
      sharpen<<<Height, Width>>>(image, surface, witness);
    constexpr size_t Row = Width * sizeof(float);
    CHECK(cudaMemcpy2DFromArray(results + (size_t{Width} * Height * frame), Row,
                                result.res.array.array, 0, 0, Row, Height, cudaMemcpyDefault));
    CHECK(cudaFreeArray(result.res.array.array));
  }
  return report(results, size_t{3} * Width * Height, witness);
}

/// A chain runs twice in a stream, and then as a graph.
static bool chain() {
  const cudaTextureObject_t x = fetching(onDevice(someFloats(Count)), Count);
  float *y = onDevice(someFloats(Count));
  float *z = onDevice(someFloats(Count));
  int *witness = zeros(1);
  cudaStream_t stream = newStream();
  for (int time = 0; time < 3; ++time) {
    if (time == 2)
      CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    neighbours<<<1, Count, 0, stream>>>(x, y, Count, witness);
    doubled<<<1, Count, 0, stream>>>(y, z);
  }
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph));
  CHECK(cudaGraphLaunch(executable, stream));
  return report(z, Count, witness);
}

static bool launchWith(cudaTextureObject_t x) {
  float *y = onDevice(someFloats(Count));
  int *witness = zeros(1);
  neighbours<<<1, Count>>>(x, y, 0, witness);
  return report(y, Count, witness);
}

static bool graphMemory() {
  cudaStream_t stream = newStream();
  float *memory = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(cudaMallocAsync(&memory, Count * sizeof(float), stream));
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph));
  CHECK(cudaGraphLaunch(executable, stream));
  CHECK(cudaStreamSynchronize(stream));
  return launchWith(fetching(memory, Count));
}

static bool sparse() {
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  cudaResourceDesc resource{};
  CHECK(cudaMalloc3DArray(&resource.res.array.array, &format, {1024, 1024, 0}, cudaArraySparse));
  return launchWith(textureOf(resource));
}

static bool compressed() {
  const auto format = cudaCreateChannelDesc<cudaChannelFormatKindUnsignedBlockCompressed1>();
  cudaResourceDesc resource{};
  CHECK(cudaMalloc3DArray(&resource.res.array.array, &format, {64, 64, 0}));
  cudaTextureDesc sampling{};
  sampling.readMode = cudaReadModeNormalizedFloat;
  return launchWith(textureOf(resource, sampling));
}

/// Only PTX can still declare a texture reference.
static bool references() {
  const char *ptx = R"(
    .version 8.0
    .target sm_70
    .address_size 64
    .global .texref table;
    .visible .entry lookUp(.param .u64 y) {
      .reg .u64 at;
      .reg .s32 index;
      .reg .f32 v<4>;
      ld.param.u64 at, [y];
      mov.s32 index, 0;
      tex.1d.v4.f32.s32 {v0, v1, v2, v3}, [table, {index}];
      st.f32 [at], v0;
      ret;
    })";
  float *y = onDevice(someFloats(Count));
  const auto texels = reinterpret_cast<CUdeviceptr>(onDevice(someFloats(Count)));
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  CUtexref table = nullptr;
  void *arguments[] = {static_cast<void *>(&y)};
  CHECK(cuModuleLoadData(&module, ptx));
  CHECK(cuModuleGetFunction(&kernel, module, "lookUp"));
  // NOLINTBEGIN(clang-diagnostic-deprecated-declarations): old programs still use them.
  CHECK(cuModuleGetTexRef(&table, module, "table"));
  CHECK(cuTexRefSetFormat(table, CU_AD_FORMAT_FLOAT, 1));
  CHECK(cuTexRefSetAddress(nullptr, table, texels, Count * sizeof(float)));
  // NOLINTEND(clang-diagnostic-deprecated-declarations)
  CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
  return report(y, Count, zeros(1));
}

int main(int argc, char **argv) {
  return runCase(argc, argv,
                 {{"kinds", kinds},
                  {"linear", linear},
                  {"global", global},
                  {"frames", frames},
                  {"chain", chain},
                  {"graph_memory", graphMemory},
                  {"sparse", sparse},
                  {"compressed", compressed},
                  {"references", references}});
}
