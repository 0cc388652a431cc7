// The pass that digests memory where it lies, with the kernel's own code run on the CPU.
#include "AdapterFixture.hpp"
#include "snapshot/chunks/Chunk.hpp"

#include <random>

namespace mneme::test {
namespace {

constexpr std::size_t Size = (8 * ChunkSize) + 1003;

class GpuScan : public Adapter {
protected:
  /// Random bytes, which the kernel's second argument points to.
  void allocate(CUpti_CallbackId call = DRIVER(cuMemAlloc_v2)) {
    std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): a failure must repeat.
    std::ranges::generate(memory, [&] { return static_cast<char>(random()); });
    CUdeviceptr allocated = address(memory.data());
    cuda.call(call, cuMemAllocAsync_params{&allocated, Size, {}}); // All begin with these two.
    pointer = reinterpret_cast<int *>(memory.data());
  }

  [[nodiscard]] Snapshot lastPrologue() const {
    return readSnapshot(file(instances().back()["Prologue"]));
  }

  [[nodiscard]] bool holdsTheMemory(const Snapshot &snapshot) const {
    return std::ranges::any_of(snapshot.blobs,
                               [&](const Blob &blob) { return readAll(*blob.contents) == memory; });
  }

  std::string memory = std::string(Size, '\0');
};

TEST_F(GpuScan, CopiesOnlyChunksThatAreNewAndNotZeros) {
  allocate();
  std::fill_n(&memory[ChunkSize], ChunkSize, 0);
  std::copy_n(memory.data(), ChunkSize, &memory[2 * ChunkSize]);
  launch(kernel, 1);
  EXPECT_EQ(cuda.scannedBytes, 2 * Size);
  EXPECT_EQ(cuda.gatheredBytes / ChunkSize, 6U);
  EXPECT_TRUE(holdsTheMemory(lastPrologue()));

  // A digest that differed from the CPU's would make its chunk look new.
  cuda.gatheredBytes = 0;
  memory[3 * ChunkSize] ^= 1;
  launch(kernel, 2);
  EXPECT_EQ(cuda.gatheredBytes / ChunkSize, 1U);
  EXPECT_LT(cuda.gatheredBytes % ChunkSize, 100U);
  EXPECT_TRUE(holdsTheMemory(lastPrologue()));
  EXPECT_EQ(cuda.ownModuleLoads, 1);
}

TEST_F(GpuScan, FindsAPointerInAnyWord) {
  allocate();
  unsigned grid = 0;
  for (const std::size_t offset : {std::size_t{0}, ChunkSize - 8, Size - (Size % 8) - 8}) {
    const std::string before = memory;
    bytesOf(&value).copy(&memory[offset], 8);
    launch(kernel, ++grid);
    EXPECT_EQ(lastPrologue().blobs.size(), 2U) << offset;
    std::ranges::copy(before, memory.begin());
  }
  launch(kernel, ++grid);
  EXPECT_EQ(lastPrologue().blobs.size(), 1U);
}

TEST_F(GpuScan, CopiesInsteadWhereTheGpuHasNoRoomOrRefusesTheKernel) {
  allocate();
  unsigned grid = 0;
  for (const char *call : {"cuModuleLoadData", "cuMemAlloc", "cuLaunchKernel"}) {
    cuda.failures = {{call, CUDA_ERROR_OUT_OF_MEMORY}, {"cuMemHostRegister", CUDA_ERROR_UNKNOWN}};
    ++memory[0];
    launch(kernel, ++grid);
    EXPECT_TRUE(holdsTheMemory(lastPrologue())) << call;
  }
  EXPECT_EQ(instances().size(), 3U);
  EXPECT_EQ(cuda.scannedBytes, 0U);
}

TEST_F(GpuScan, NeverRunsOnPoolMemoryThatMayBeUnreadable) {
  allocate(DRIVER(cuMemAllocAsync));
  cuda.failures = {{"cuPointerGetAttribute", CUDA_ERROR_INVALID_VALUE}};
  launch(kernel, 1);
  EXPECT_EQ(cuda.scannedBytes, 0U);
  cuda.failures.clear();
  launch(kernel, 2);
  EXPECT_EQ(cuda.scannedBytes, 2 * Size);
}

TEST_F(GpuScan, MemoryThatChangesAfterTheScanDoesNotDamageTheStore) {
  allocate();
  std::copy_n(memory.data(), ChunkSize, &memory[ChunkSize]);
  cuda.afterScan = [&] { memory[0] = static_cast<char>(memory[ChunkSize] + 1); };
  launch(kernel);
  EXPECT_TRUE(holdsTheMemory(lastPrologue()));
}

} // namespace
} // namespace mneme::test
