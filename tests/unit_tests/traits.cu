// A kernel for each trait that KernelTraits.cpp looks for.
__device__ __noinline__ void *allocateFor(int size) { return malloc(size); }
__device__ __noinline__ int doubled(int x) { return 2 * x; }
__device__ int squared(int x) { return x * x; }
__device__ int (*operations[])(int) = {doubled, squared};

extern "C" {
__global__ void plain(float *x, int *y) {
  atomicAdd(x, __shfl_down_sync(~0U, 1 / x[1], 1));
  __threadfence();
  __syncthreads();
  *y = doubled(*y);
}
__global__ void fetches(cudaTextureObject_t from, float *x) { *x = tex1Dfetch<float>(from, 1); }
__global__ void samples(cudaTextureObject_t from, float *x) { *x = tex2D<float>(from, x[1], x[2]); }
__global__ void readsSurface(cudaSurfaceObject_t from, int *x) { *x = surf1Dread<int>(from, 0); }
__global__ void writesSurface(cudaSurfaceObject_t to, int x) { surf2Dwrite(x, to, 0, 0); }
__global__ void samplesEither(const cudaTextureObject_t *from, float *x) {
  *x = tex2D<float>(from[threadIdx.x], x[1], x[2]);
}
__global__ void copiesEither(const cudaSurfaceObject_t *both) {
  surf1Dwrite(surf1Dread<int>(both[threadIdx.x], 0), both[threadIdx.x], 4);
}
__global__ void allocates(void **block) { *block = allocateFor(8); }
__global__ void callsPointer(int *x) { *x = operations[*x](*x); }
__global__ void launchesGraph(cudaGraphExec_t graph) {
#ifdef __NVCC__
  cudaGraphLaunch(graph, cudaStreamGraphTailLaunch);
#endif
}
}
