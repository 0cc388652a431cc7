// What means nothing in another process. Build it with `nvcc hazards.cu -lcuda`, with or without
// -rdc=true.
#include "cases.hpp"

#include <new>
#include <sys/wait.h>
#include <unistd.h>

struct Shape {
  __device__ virtual int corners() = 0;
};
struct Triangle : Shape {
  __device__ int corners() override { return 3; }
};
struct Square : Shape {
  __device__ int corners() override { return 4; }
};

using Operation = int (*)(int);
__device__ int doubled(int x) { return 2 * x; }
__device__ int squared(int x) { return x * x; }
__device__ Operation operations[] = {doubled, squared};

extern "C" {
__global__ void increment(int *x) { ++*x; }
__global__ void allocate(int **block) { *block = new int(5); }
__global__ void changeBlock(int *const *block, int *x) { **block = ++*x; }
__global__ void useScratch(int *x) {
  volatile int *scratch = static_cast<int *>(malloc(sizeof(int)));
  *scratch = *x;
  *x = *scratch + 1;
  free(const_cast<int *>(scratch));
}
__global__ void construct(void *place, bool square) {
  if (square)
    new (place) Square;
  else
    new (place) Triangle;
}
__global__ void callVirtual(Shape *shape, int *x) { *x = shape->corners(); }
__global__ void callPointer(Operation operation, int *x) { *x = operation(5); }
#ifdef __CUDACC_RDC__
__global__ void launchChild(int *x) {
#ifdef __CUDA_ARCH__
  increment<<<1, 1>>>(x);
#endif
}
#endif
}

static bool heap() {
  int *x = zeros(1 << 20);
  int **block = onDevice(std::vector<int *>(1 << 20)) + (1 << 19);
  useScratch<<<1, 1>>>(x + (1 << 19));
  allocate<<<1, 1>>>(block);
  changeBlock<<<1, 1>>>(block, x + (1 << 19));
  return valueAt(x + (1 << 19)) == 2;
}

static bool vtable() {
  int *place = zeros(16);
  int *x = zeros(1);
  construct<<<1, 1>>>(place, true);
  callVirtual<<<1, 1>>>(reinterpret_cast<Shape *>(place), x);
  return valueAt(x) == 4;
}

static bool functionPointer() {
  Operation operation = nullptr;
  CHECK(cudaMemcpyFromSymbol(static_cast<void *>(&operation), operations, sizeof operation,
                             sizeof operation));
  int *x = zeros(1);
  callPointer<<<1, 1>>>(operation, x);
  return valueAt(x) == 25;
}

static bool deviceLaunch() {
  int *x = zeros(1);
#ifdef __CUDACC_RDC__
  launchChild<<<1, 1>>>(x);
#endif
  return valueAt(x) == 1;
}

// A child adds 1 to its parent's memory, and then the parent does.
static bool ipc() {
  std::vector<int> ends(2);
  CHECK(pipe(ends.data()));
  cudaIpcMemHandle_t handle{};
  const pid_t child = fork();
  if (child == 0) {
    void *x = nullptr;
    CHECK(read(ends[0], &handle, sizeof handle) != sizeof handle);
    CHECK(cudaIpcOpenMemHandle(&x, handle, cudaIpcMemLazyEnablePeerAccess));
    increment<<<1, 1>>>(static_cast<int *>(x));
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaIpcCloseMemHandle(x));
    increment<<<1, 2>>>(zeros(1));
    std::exit(cudaDeviceSynchronize());
  }
  int *x = zeros(1 << 20);
  CHECK(cudaIpcGetMemHandle(&handle, x));
  CHECK(write(ends[1], &handle, sizeof handle) != sizeof handle);
  int status = 0;
  waitpid(child, &status, 0);
  increment<<<1, 1>>>(x);
  return status == 0 && valueAt(x) == 2;
}

// Virtual memory that has been through a file descriptor.
static bool imported() {
  CHECK(cudaFree(nullptr));
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle handle = 0;
  int descriptor = -1;
  CUdeviceptr base = 0;
  CHECK(cuMemCreate(&handle, PageSize, &properties, 0));
  CHECK(cuMemExportToShareableHandle(&descriptor, handle, properties.requestedHandleTypes, 0));
  CHECK(cuMemImportFromShareableHandle(&handle, reinterpret_cast<void *>(intptr_t{descriptor}),
                                       properties.requestedHandleTypes));
  CHECK(cuMemAddressReserve(&base, PageSize, 0, 0, 0));
  CHECK(cuMemMap(base, PageSize, 0, handle, 0));
  CHECK(cuMemSetAccess(base, PageSize, &access, 1));
  CHECK(cuMemsetD32(base, 0, 1));
  increment<<<1, 1>>>(reinterpret_cast<int *>(base));
  return valueAt(reinterpret_cast<int *>(base)) == 1;
}

int main(int argc, char **argv) {
  return runCase(argc, argv,
                 {{"heap", heap},
                  {"vtable", vtable},
                  {"function_pointer", functionPointer},
                  {"device_launch", deviceLaunch},
                  {"ipc", ipc},
                  {"imported", imported}});
}
