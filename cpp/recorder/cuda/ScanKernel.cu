#include "recorder/cuda/ScanKernel.hpp"

namespace mneme::recorder::cuda {
namespace {
__device__ const xxh3::Keys DeviceKeys = xxh3::makeKeys();
}

extern "C" __global__ void __launch_bounds__(ScanBlockThreads) mnemeScan(ScanJob job) {
  const std::uint64_t index =
      ((std::uint64_t{blockIdx.x} * ScanBlockThreads) + threadIdx.x) / ThreadsPerChunk;
  const unsigned thread = threadIdx.x % ThreadsPerChunk;
  Bounds chunk{};
  Digest digest;
  if (index < job.count) {
    chunk = job.chunks[index];
    digest = scanShare(DeviceKeys, chunk, thread, job.table, [&](std::uint64_t found, Marks marks) {
      if ((job.marks[found] & marks) == 0) // A stale value costs only the atomic.
        atomicOr(&job.marks[found], marks);
    });
  }
  for (int partner = 1; partner < int{ThreadsPerChunk}; partner *= 2) {
    digest.low += __shfl_xor_sync(~0U, digest.low, partner);
    digest.high += __shfl_xor_sync(~0U, digest.high, partner);
  }
  if (index < job.count && thread == 0)
    job.digests[index] = xxh3::finish(digest, chunk.end - chunk.begin);
}

/// Keeps a stream busy, for LaunchTimer.
extern "C" __global__ void mnemeDelay(std::uint64_t nanoseconds) {
  const auto now = [] {
    std::uint64_t time = 0; // NOLINT(misc-const-correctness): the instruction writes it.
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  };
  for (const std::uint64_t start = now(); now() - start < nanoseconds;) {
  }
}

} // namespace mneme::recorder::cuda
