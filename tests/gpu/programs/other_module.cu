// A second file for pointers.cu, whose static names are the same.
#include "allocators.hpp"

static __device__ int *current;
static __global__ void bump() { *current += 100; }
static __global__ void bumpThrough(int *x) { *x += 100; }

void bumpInOtherModule(int *x) {
  CHECK(cudaMemcpyToSymbol(current, &x, sizeof x));
  bump<<<1, 1>>>();
}

void bumpThroughOtherModule(int *x) { bumpThrough<<<1, 1>>>(x); }

#ifdef __CUDACC_RDC__
__device__ int *linked;
__device__ void bumpLinked() { *linked += 1000; }
#endif
