// The kinds of memory and of launch that features.cu lacks. Knows nothing of Mneme: build it with
// `nvcc more_features.cu namesake.cu -lcuda`. Each case checks its result and prints "CASE ok".
#include "cases.hpp"

#include <algorithm>
#include <thread>
#include <vector>

/// Launches the `namesake` of namesake.cu, which adds 100.
void launchOtherNamesake(int *x, cudaStream_t stream = nullptr);

__global__ void increment(int *x, size_t n) {
  for (size_t i = threadIdx.x; i < n; i += blockDim.x)
    ++x[i];
}
static __global__ void namesake(int *x) { *x += 10; }

__managed__ int counter = 7;
__global__ void count(int *x) {
  static int calls = 0;
  *x = ++counter + ++calls;
  printf("counted\n");
}

__global__ void overrun(int *x, size_t at) { x[at] = 1; }

static const char *const Ptx = R"(
.version 7.0
.target sm_50
.address_size 64
.visible .entry store(.param .u32 value, .param .u64 x) {
  .reg .u32 %value;
  .reg .u64 %x;
  ld.param.u32 %value, [value];
  ld.param.u64 %x, [x];
  st.u32 [%x], %value;
  ret;
})";

static bool increments(int *x, size_t n) {
  CHECK(cudaMemset(x, 0, n * sizeof(int)));
  increment<<<1, 1024>>>(x, n);
  return valueAt(x + n - 1) == 1;
}

static bool pitched() {
  int *x = nullptr;
  size_t pitch = 0;
  CHECK(cudaMallocPitch(&x, &pitch, 100, 50));
  return increments(x, pitch * 50 / sizeof(int));
}

static bool registered() {
  std::vector<int> host(1000);
  CHECK(cudaHostRegister(host.data(), host.size() * sizeof(int), cudaHostRegisterDefault));
  const bool ok = increments(host.data(), host.size());
  CHECK(cudaHostUnregister(host.data()));
  return ok;
}

static bool vmm() {
  return increments(static_cast<int *>(mapPages(3)), 3 * PageSize / sizeof(int));
}

// Through the driver API, with the arguments in one buffer.
static bool driver() {
  struct {
    int value;
    int *x;
  } arguments{42, zeros(1)};
  size_t size = sizeof arguments;
  std::vector<void *> extra{CU_LAUNCH_PARAM_BUFFER_POINTER, &arguments, CU_LAUNCH_PARAM_BUFFER_SIZE,
                            &size, CU_LAUNCH_PARAM_END};
  CUmodule module = nullptr;
  CUfunction store = nullptr;
  CHECK(cuModuleLoadData(&module, Ptx));
  CHECK(cuModuleGetFunction(&store, module, "store"));
  CHECK(cuLaunchKernel(store, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra.data()));
  return valueAt(arguments.x) == 42;
}

static bool variables() {
  int *x = zeros(1);
  counter = 20;
  count<<<1, 1>>>(x);
  count<<<1, 1, 16>>>(x);
  return valueAt(x) == 24;
}

static bool namesakes() {
  int *x = zeros(1);
  namesake<<<1, 1>>>(x);
  launchOtherNamesake(x);
  return valueAt(x) == 110;
}

static bool reset() {
  const bool before = increments(zeros(100), 100);
  CHECK(cudaDeviceReset());
  int *x = zeros(5000);
  increment<<<1, 32>>>(x, 5000);
  return before && valueAt(x) == 1;
}

// The application must see the error of its own bad launch, and no other.
static bool refused() {
  int *x = zeros(1);
  increment<<<1, 1, 1 << 20>>>(x, 1);
  return cudaGetLastError() != cudaSuccess && increments(x, 1) && cudaGetLastError() == cudaSuccess;
}

// A launch on one thread, while another captures a stream into a graph.
static bool capturing() {
  int *x = zeros(1);
  int *y = zeros(1);
  cudaStream_t captured = nullptr;
  cudaStream_t other = nullptr;
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamCreateWithFlags(&captured, cudaStreamNonBlocking));
  CHECK(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
  increment<<<1, 1, 0, captured>>>(x, 1);
  std::thread([&] { increment<<<1, 1, 0, other>>>(y, 1); }).join();
  CHECK(cudaStreamEndCapture(captured, &graph));
  increment<<<1, 1, 0, other>>>(y, 1);
  return valueAt(x) == 0 && valueAt(y) == 2;
}

// A write past the buffer's end, which the GPU does not notice.
static bool stray() {
  int *x = zeros(4);
  overrun<<<1, 1>>>(x, 8);
  return valueAt(x) == 0;
}

__device__ int global[100];

__global__ void incrementEach(int *const *arrays) { ++arrays[blockIdx.x][threadIdx.x]; }

// One launch that changes every kind of memory in place.
static bool kinds() {
  std::vector<int> host(100);
  std::vector<int *> arrays{zeros(100), static_cast<int *>(mapPages(1)), host.data()};
  size_t pitch = 0;
  CHECK(cudaHostRegister(host.data(), 400, cudaHostRegisterDefault));
  CHECK(cudaMallocPitch(&arrays.emplace_back(), &pitch, 400, 1));
  CHECK(cudaMallocAsync(&arrays.emplace_back(), 400, nullptr));
  CHECK(cudaMallocManaged(&arrays.emplace_back(), 400));
  CHECK(cudaMallocHost(&arrays.emplace_back(), 400));
  CHECK(cudaGetSymbolAddress(reinterpret_cast<void **>(&arrays.emplace_back()), global));
  for (int *array : arrays)
    CHECK(cudaMemset(array, 0, 400));
  incrementEach<<<arrays.size(), 100>>>(onDevice(arrays));
  return std::all_of(arrays.begin(), arrays.end(), [](int *x) { return valueAt(x + 99) == 1; });
}

int main(int argc, char **argv) {
  return runCase(argc, argv,
                 {{"pitched", pitched},
                  {"registered", registered},
                  {"vmm", vmm},
                  {"driver", driver},
                  {"variables", variables},
                  {"namesakes", namesakes},
                  {"reset", reset},
                  {"refused", refused},
                  {"capturing", capturing},
                  {"stray", stray},
                  {"kinds", kinds}});
}
