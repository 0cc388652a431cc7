// A launcher for `total`: many blocks each add up a part, and one block then adds up those sums.
#ifndef BLOCKS
#define BLOCKS 1024
#endif

constexpr int BlockSize = 512;
constexpr int WarpSize = 32;

__global__ void addUp(const int *x, int *sums, int n) {
  __shared__ int sum;
  if (threadIdx.x == 0)
    sum = 0;
  __syncthreads();
  int own = 0;
  for (long i = (blockIdx.x * long{BlockSize}) + threadIdx.x; i < n;
       i += gridDim.x * long{BlockSize})
    own += x[i];
  for (int lanes = WarpSize / 2; lanes > 0; lanes /= 2)
    own += __shfl_down_sync(~0U, own, lanes);
  if (threadIdx.x % WarpSize == 0)
    atomicAdd(&sum, own);
  __syncthreads();
  if (threadIdx.x == 0)
    sums[blockIdx.x] = sum;
}

void twoPasses(const int *x, int *out, int n, cudaStream_t stream) {
  int *sums = nullptr;
  cudaMallocAsync(&sums, BLOCKS * sizeof(int), stream);
  addUp<<<BLOCKS, BlockSize, 0, stream>>>(x, sums, n);
  addUp<<<1, BlockSize, 0, stream>>>(sums, out, BLOCKS);
  cudaFreeAsync(sums, stream);
}
