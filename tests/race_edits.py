"""Edits of the kernels of tests/programs/races.cu. Each is right, unless BUG is 1."""

from typing import NamedTuple


class Edit(NamedTuple):
    kernel: str
    body: str
    #: That of the race. Empty if only forced orders can show it, and None if BUG means nothing.
    cause: str | None = None
    #: Those of the two accesses, in the body.
    lines: frozenset | set = frozenset()
    head: str = ""
    architecture: int = 70


#: Each body starts with it, on its first line.
PREAMBLE = "[[maybe_unused]] const unsigned T = threadIdx.x, B = blockIdx.x; "
GROUPS = "#include <cooperative_groups.h>\nnamespace cg = cooperative_groups;\n"
BLOCK_SUM = """__device__ int blockSum(int value) {
  __shared__ int parts[8];
  for (int by = 16; by; by /= 2) value += __shfl_xor_sync(~0u, value, by);
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = value;
  __syncthreads();
  value = 0;
  for (int part : parts) value += part;
  return value;
}
"""
LAST_BLOCK = """const int own = blockSum(x[THREAD] & 255);
if (T) return;
partial[B] = own;
if (!BUG) __threadfence();
if (atomicAdd(&done, 1) != gridDim.x - 1) return;
int all = 0;
for (int at = 0; at < gridDim.x; ++at) all += ((volatile int *)partial)[at];
*sum += all;
done = 0;"""
MBARRIER = """#include <cuda/barrier>
using Barrier = cuda::barrier<cuda::thread_scope_block>;
"""

EDITS = {
    "a second barrier": Edit(
        "mirror",
        """__shared__ int tile[256];
        tile[T] = x[THREAD];
        __syncthreads();
        const int value = tile[T ^ 224];
        if (!BUG) __syncthreads();
        tile[T] = value;
        __syncthreads();
        y[THREAD] = tile[T ^ 31];""",
        "warps",
        {4, 6},
    ),
    "a warp's barrier": Edit(
        "mirror",
        """__shared__ int tile[256];
        tile[T] = x[THREAD ^ 224];
        if (!BUG) __syncwarp();
        y[THREAD] = tile[T ^ 31];""",
        "lanes",
        {2, 4},
    ),
    "a warp's barrier, beside additions and a store": Edit(
        "mirror",
        """__shared__ volatile int tile[256], other[256];
        ((int *)tile)[T] = x[THREAD ^ 224] + 7;
        other[T] = T + 3;
        if (!BUG) __syncwarp();
        y[THREAD] = ((int *)tile)[T ^ 31] - 7;""",
        "lanes",
        {2, 5},
    ),
    "bytes of one word": Edit(
        "mirror",
        """__shared__ volatile unsigned char bytes[256];
        bytes[T] = T;
        const int own = bytes[BUG && T == 77 ? 78 : T];
        y[THREAD] = x[THREAD ^ 255] + (T != 77) * (own - T);""",
        "lanes",
        {2, 3},
    ),
    "equal stores": Edit(
        "mirror",
        """__shared__ volatile int bits;
        if (!BUG || T < 32) bits = 255;
        const int seen = bits;
        y[THREAD] = x[THREAD ^ 255] + (T < 32) * (seen - 255);""",
        "warps",
        {2, 3},
    ),
    "a named barrier": Edit(
        "mirror",
        """__shared__ int tile[256];
        tile[T] = x[THREAD ^ 192];
        if (!BUG) asm volatile("bar.sync %0, 64;" ::"r"(1 + T / 64) : "memory");
        y[THREAD] = tile[T ^ 63];
        asm volatile("bar.sync %0, 64;" ::"r"(1 + T / 64) : "memory");""",
        "warps",
        {2, 4},
    ),
    "tiles of cooperative groups": Edit(
        "mirror",
        """__shared__ int tile[256];
        const auto small = cg::tiled_partition<8>(cg::this_thread_block());
        const auto large = cg::tiled_partition<128>(cg::this_thread_block());
        tile[T] = small.shfl_xor(x[THREAD ^ 128], 4);
        small.sync();
        const int value = tile[T ^ 3];
        small.sync();
        tile[T] = value;
        large.sync();
        y[THREAD] = tile[T ^ 120];""",
        head=GROUPS,
        architecture=80,
    ),
    "a flag in shared memory": Edit(
        "mirror",
        """__shared__ volatile int tile[256], ready[8];
        if (T < 8) ready[T] = 0;
        __syncthreads();
        if (BUG) ready[T / 32] = 1;
        tile[T] = x[THREAD ^ 31];
        if (!BUG) { __syncwarp(); __threadfence_block(); if (T % 32 == 0) ready[T / 32] = 1; }
        while (!ready[7 - T / 32]) {}
        y[THREAD] = tile[T ^ 224];""",
        "",
    ),
    "a pipeline of asynchronous copies": Edit(
        "mirror",
        """__shared__ int tile[256];
        int value = 0;
        for (int step = 0; step < 2; ++step) {
          __pipeline_memcpy_async(&tile[T], &x[THREAD ^ step * 256], 4);
          __pipeline_commit();
          __pipeline_wait_prior(0);
          __syncthreads();
          value += (1 - step) * ((volatile int *)tile)[T ^ 255];
          if (!BUG) __syncthreads();
        }
        y[THREAD] = value;""",
        "warps",
        {4, 8},
        head="#include <cuda_pipeline.h>\n",
        architecture=80,
    ),
    "an mbarrier": Edit(
        "mirror",
        """__shared__ int tile[256];
        __shared__ __align__(8) char room[sizeof(Barrier)];
        Barrier &barrier = *(Barrier *)room;
        if (T == 0) init(&barrier, 256);
        __syncthreads();
        if (!BUG) tile[T] = x[THREAD];
        auto token = barrier.arrive();
        if (BUG) tile[T] = x[THREAD];
        barrier.wait(static_cast<decltype(token) &&>(token));
        y[THREAD] = tile[T ^ 255];""",
        "warps",
        {8, 10},
        head=MBARRIER,
        architecture=90,
    ),
    "a bulk copy": Edit(
        "mirror",
        """__shared__ __align__(128) int tile[256];
        __shared__ __align__(8) char room[sizeof(Barrier)];
        Barrier &barrier = *(Barrier *)room;
        if (T == 0) init(&barrier, 256);
        __syncthreads();
        const auto size = cuda::aligned_size_t<16>(sizeof tile);
        cuda::memcpy_async(cg::this_thread_block(), tile, x + B * 256, size, barrier);
        barrier.arrive_and_wait();
        y[THREAD] = tile[T ^ 255];""",
        head=GROUPS + MBARRIER,
        architecture=90,
    ),
    "a cluster": Edit(
        "mirror",
        """__shared__ int tile[256];
        const auto cluster = cg::this_cluster();
        tile[T] = x[THREAD ^ 256];
        if (BUG) __syncthreads(); else cluster.sync();
        y[THREAD] = cluster.map_shared_rank(tile, cluster.block_rank() ^ 1)[T ^ 255];
        cluster.sync();""",
        "",
        head=GROUPS + "#undef KERNEL\n#define KERNEL __global__ void __cluster_dims__(2, 1, 1)\n",
        architecture=90,
    ),
    "CUB's sort and scan": Edit(
        "mirror",
        """using Sort = cub::BlockRadixSort<unsigned, 256, 1, int>;
        using Scan = cub::BlockScan<unsigned, 256>;
        __shared__ union { Sort::TempStorage sort; Scan::TempStorage scan; } room;
        unsigned keys[1];
        int values[1] = {x[THREAD]};
        Scan(room.scan).ExclusiveSum(1u, keys[0]);
        __syncthreads();
        Sort(room.sort).SortDescending(keys, values, 0, 8);
        y[THREAD] = values[0];""",
        head="#include <cub/block/block_radix_sort.cuh>\n#include <cub/block/block_scan.cuh>\n",
    ),
    "the end of shared memory": Edit(
        "mirror",
        """__shared__ int tile[256];
        tile[T] = x[THREAD];
        __syncthreads();
        const int before = ((volatile int *)tile)[T ? T - 1 : -BUG];
        y[THREAD] = tile[T ^ 255] + before - before;""",
        "outside",
        {4},
        architecture=90,
    ),
    "atomics on floats in shared memory": Edit(
        "total",
        """__shared__ float own;
        if (T == 0) own = 0;
        __syncthreads();
        atomicAdd(&own, x[THREAD] & 255);
        if (!BUG) __syncthreads();
        if (T == 255) atomicAdd(sum, *(volatile float *)&own);""",
        "warps",
        {4, 6},
    ),
    "a loop of swaps": Edit(
        "total",
        """const int own = blockSum(x[THREAD] & 255);
        if (T) return;
        for (int seen = *sum, old = ~seen; seen != old;) {
          old = seen;
          seen = atomicCAS(sum, old, old + own);
        }""",
        head=BLOCK_SUM,
    ),
    "the last block": Edit(
        "total", LAST_BLOCK, "fence", {3, 7}, BLOCK_SUM + "__device__ int partial[64], done;"
    ),
    "the last block, with volatile data": Edit(
        "total",
        LAST_BLOCK,
        "fence",
        {3, 7},
        BLOCK_SUM + "__device__ volatile int partial[64]; __device__ int done;",
    ),
    "a signal that comes too early": Edit(
        "total",
        """__shared__ bool isLast;
        partial[THREAD] = x[THREAD] & 255;
        __threadfence();
        if (!BUG) __syncthreads();
        if (T == 0) isLast = atomicInc(&done, gridDim.x - 1) == gridDim.x - 1;
        __syncthreads();
        if (!isLast) return;
        for (int at = T; at < 64 * 256; at += 256) atomicAdd(sum, partial[at]);""",
        "blocks",
        {2, 8},
        "__device__ int partial[64 * 256]; __device__ unsigned done;",
    ),
    "a lock": Edit(
        "total",
        """const int own = blockSum(x[THREAD] & 255);
        if (T) return;
        while (atomicCAS(&lock, 0, 1)) {}
        __threadfence();
        *sum += own;
        if (!BUG) __threadfence();
        atomicExch(&lock, 0);""",
        "fence",
        {5},
        BLOCK_SUM + "__device__ int lock;",
    ),
    "an atomic's scope": Edit(
        "total",
        """const int own = blockSum(x[THREAD] & 255);
        if (T == 0) BUG ? atomicAdd_block(sum, own) : atomicAdd(sum, own);""",
        "scope",
        {2},
        BLOCK_SUM,
    ),
    "a decoupled look-back": Edit(
        "prefix",
        """__shared__ int sum;
        if (T == 0) {
          volatile unsigned *states = scratch;
          const unsigned own = x[THREAD] & 255;
          unsigned before = 0, state = 0;
          states[B] = own << 2 | 1;
          for (int at = B - 1; at >= 0 && !(state & 2); --at, before += state >> 2)
            while (!(state = states[at])) {}
          states[B] = (sum = before + own) << 2 | 2;
        }
        __syncthreads();
        y[THREAD] = sum;""",
    ),
    "a grid's barrier": Edit(
        "across",
        """scratch[THREAD] = x[THREAD];
        if (BUG) { __syncthreads(); __nanosleep(20000); } else cg::this_grid().sync();
        y[THREAD] = scratch[64 * 256 - 1 - THREAD];""",
        "blocks",
        {1, 3},
        GROUPS,
    ),
    "the wait for a producer": Edit(
        "consume",
        """const int early = BUG ? *(const volatile int *)&x[THREAD] : 0;
        cudaGridDependencySynchronize();
        y[THREAD] = (BUG ? early : x[THREAD]) ^ weights[THREAD];""",
        "early",
        {1},
        architecture=90,
    ),
}
