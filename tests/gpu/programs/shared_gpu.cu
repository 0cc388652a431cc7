// Green contexts, memory that is mapped twice, and launches that cannot be recorded. With -DVERSION
// the file is also a variant of `rotate`: 1 is right, and 2 leaves out the part that wraps around.
#ifndef VERSION
#define VERSION 0
#endif

extern "C" __global__ void churn(const float *in, float *out) {
  const unsigned i = (blockIdx.x * blockDim.x) + threadIdx.x;
  float value = in[i];
  for (int step = 0; step < 2000; ++step)
    value = fmaf(value, 0.999F, 0.25F);
  out[i] = value;
}

/// `window` crosses the end of a ring, and `start` is where the ring starts.
extern "C" __global__ void rotate(float *window, const float *start, float *seen) {
  const auto number = static_cast<float>(threadIdx.x);
  if (VERSION != 2 || threadIdx.x < 128)
    window[threadIdx.x] = VERSION == 1 ? (number + 7) + 0.5F : number + 7.5F;
  asm volatile("fence.sc.gpu; fence.proxy.alias;" ::: "memory");
  __syncthreads();
  seen[threadIdx.x] = start[threadIdx.x];
}

#ifndef __CUDACC_RTC__
#include "cases.hpp"

#include <mutex>

extern "C" __global__ void increment(int *x) { ++*x; }

/// It needs more shared memory, and a larger cluster, than a launch may have without asking.
extern "C" __global__ void demanding(int *x) {
  extern __shared__ int shared[];
  shared[16000] = 1;
  atomicAdd(x, shared[16000]);
}

enum class Green : unsigned char { Stream, Current, Remainder, Graph };

static bool green(Green how) {
  constexpr size_t Size = 1 << 20;
  const float *in = onDevice(std::vector(Size, 250.0F));
  float *out = onDevice(std::vector(Size, 0.0F));
  CUdevResource whole{};
  CUdevResource part{};
  CUdevResource rest{};
  CUdevResourceDesc description = nullptr;
  CUgreenCtx context = nullptr;
  CUcontext converted = nullptr;
  unsigned groups = 1;
  CHECK(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
  CHECK(cuDevSmResourceSplitByCount(&part, &groups, &whole, &rest, 0, 16));
  CUdevResource *share = how == Green::Remainder ? &rest : &part;
  std::printf("%u\n", share->sm.smCount);
  CHECK(cuDevResourceGenerateDesc(&description, share, 1));
  CHECK(cuGreenCtxCreate(&context, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
  CHECK(cuCtxFromGreenCtx(&converted, context));
  CHECK(cuCtxPushCurrent(converted));
  cudaStream_t stream = newStream();
  if (how == Green::Current)
    churn<<<Size / 256, 256>>>(in, out);
  CHECK(cuCtxPopCurrent(&converted));
  if (how == Green::Graph) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    churn<<<Size / 256, 256, 0, stream>>>(in, out);
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphLaunch(executable, stream));
  } else if (how != Green::Current) {
    churn<<<Size / 256, 256, 0, stream>>>(in, out);
  }
  CHECK(cudaStreamSynchronize(stream));
  const bool isRight = valueAt(out + Size - 1) > 249;
  CHECK(cudaStreamDestroy(stream));
  CHECK(cuGreenCtxDestroy(context));
  int *x = zeros(1);
  increment<<<1, 1>>>(x);
  return isRight && valueAt(x) == 1;
}

/// Maps a block at `count` consecutive places.
static float *mapRepeatedly(CUmemGenericAllocationHandle block, size_t size, size_t count) {
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr base = 0;
  CHECK(cuMemAddressReserve(&base, count * size, 0, 0, 0));
  for (size_t i = 0; i < count; ++i)
    CHECK(cuMemMap(base + (i * size), size, 0, block, 0));
  CHECK(cuMemSetAccess(base, count * size, &access, 1));
  return reinterpret_cast<float *>(base);
}

/// With `apart`, the kernel reads the ring's start through a mapping that lies elsewhere.
static bool ring(size_t size, size_t count, bool apart) {
  float *seen = onDevice(std::vector(256, 0.0F));
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemGenericAllocationHandle block = 0;
  CHECK(cuMemCreate(&block, size, &properties, 0));
  float *first = mapRepeatedly(block, size, count);
  const float *start = apart ? mapRepeatedly(block, size, 1) : first;
  CHECK(cuMemRelease(block));
  CHECK(cudaMemset(first, 0, size));
  rotate<<<1, 256>>>(first + ((count - 1) * size / sizeof(float)) - 128, start, seen);
  return valueAt(seen) == 135.5F;
}

/// The first launch cannot be captured, since a host function before it waits for its thread.
static bool callback() {
  static std::mutex lock;
  int *x = zeros(1);
  cudaStream_t stream = newStream();
  load(increment);
  {
    const std::scoped_lock held(lock);
    CHECK(cudaLaunchHostFunc(stream, [](void *) { const std::scoped_lock needed(lock); }, nullptr));
    increment<<<1, 1, 0, stream>>>(x);
  }
  CHECK(cudaStreamSynchronize(stream));
  increment<<<1, 1, 0, stream>>>(x);
  return valueAt(x) == 2;
}

/// The recorder asks each stream whether it is being captured, and must not ask these.
static bool streamsThatAreGone() {
  for (int round = 0; round < 2; ++round) {
    std::vector<cudaStream_t> streams(200);
    for (cudaStream_t &stream : streams)
      stream = newStream();
    for (cudaStream_t stream : streams)
      CHECK(round == 0 ? cudaStreamDestroy(stream) : cudaSuccess);
    CHECK(round == 0 ? cudaSuccess : cudaDeviceReset());
    int *x = zeros(1);
    increment<<<1 + round, 1>>>(x);
    if (valueAt(x) == 0)
      return false;
  }
  return true;
}

static bool laterFault() {
  int *x = zeros(1);
  increment<<<1, 1>>>(x);
  increment<<<1, 1>>>(nullptr);
  return cudaStreamSynchronize(nullptr) == cudaErrorIllegalAddress;
}

static bool largeCluster() {
  int *x = zeros(1);
  CHECK(cudaFuncSetAttribute(demanding, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 16));
  CHECK(cudaFuncSetAttribute(demanding, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {16, 1, 1};
  const cudaLaunchConfig_t config{16, 1, 1 << 16, nullptr, &cluster, 1};
  CHECK(cudaLaunchKernelEx(&config, demanding, x));
  return valueAt(x) == 16;
}

int main(int argc, char **argv) {
  return runCase(argc, argv,
                 {{"green_stream", [] { return green(Green::Stream); }},
                  {"green_current", [] { return green(Green::Current); }},
                  {"green_remainder", [] { return green(Green::Remainder); }},
                  {"green_graph", [] { return green(Green::Graph); }},
                  {"ring", [] { return ring(PageSize, 2, false); }},
                  {"ring_apart", [] { return ring(PageSize, 2, true); }},
                  {"ring_of_256_gib", [] { return ring(128 * PageSize, 1024, false); }},
                  {"callback", callback},
                  {"streams_that_are_gone", streamsThatAreGone},
                  {"later_fault", laterFault},
                  {"large_cluster", largeCluster}});
}
#endif
