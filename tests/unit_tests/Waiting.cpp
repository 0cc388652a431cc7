// A capture's waits: for other GPUs, and for work that does not end.
#include "AdapterFixture.hpp"

#include <latch>
#include <thread>

namespace mneme::test {
namespace {

class ImpatientAdapter : public Adapter {
protected:
  ImpatientAdapter() : Adapter(std::chrono::milliseconds(500)) {}

  /// Synchronises block from now on, until release().
  void getStuck() {
    cuda.synchronize = [this](CUcontext) {
      released_.wait();
      ended_.count_down();
      return CUDA_SUCCESS;
    };
  }

  void release() {
    released_.count_down();
    ended_.wait();
    cuda.synchronize = [](CUcontext) { return CUDA_SUCCESS; };
  }

private:
  std::latch released_{1};
  std::latch ended_{1};
};

TEST_F(ImpatientAdapter, SkipsRecordsWhileEarlierWorkDoesNotEndAndThenGoesOn) {
  getStuck();
  launch(kernel, 1);
  launch(kernel, 2);
  EXPECT_EQ(cuda.synchronisations, 1);
  EXPECT_EQ(value, 20);
  EXPECT_TRUE(instances().empty());
  EXPECT_TRUE(reported("earlier work on the GPU did not end within 0.5 s"));
  release();
  launch(kernel, 3);
  EXPECT_EQ(instances().size(), 1U);
}

TEST_F(ImpatientAdapter, AKernelThatDoesNotEndKeepsItsPrologue) {
  cuda.call(DRIVER(cuLaunchKernel),
            cuLaunchKernel_params{kernel.handle(), 1, 1, 1, 1, 1, 1, 0, {}, arguments.data(), {}},
            [&] { getStuck(); });
  release();
  EXPECT_TRUE(instances().at(0)["Epilogue"].is_null());
  EXPECT_TRUE(instances().at(0)["Incomplete"].get<std::string>().starts_with(
      "the kernel did not end within 0.5 s"));
}

TEST_F(ImpatientAdapter, GivesUpOnAnotherThreadsCopyThatWaitsForTheLaunch) {
  std::latch inside(1);
  std::latch launched(1);
  const std::jthread copier([&] {
    cuda.call(DRIVER(cuMemcpyDtoH_v2), 0, [&] {
      inside.count_down();
      launched.wait();
    });
  });
  inside.wait();
  launch(kernel);
  launched.count_down();
  EXPECT_TRUE(reported("another thread's copy, free or launch did not end"));
}

TEST_F(Adapter, RecordsEachLaunchsGpuAndWaitsForAllOfThem) {
  cuda.createContext();
  launch(kernel, 1);
  cuda.device = 1;
  cuda.createContext();
  module.loaded = false;
  std::atomic<int> waitsForFirst = 0;
  cuda.synchronize = [&](CUcontext context) {
    waitsForFirst += context == contextOf(0) ? 1 : 0;
    // A fault on the first GPU is no reason to drop a launch on the second.
    return context == contextOf(0) ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
  };
  launch(kernel, 2);
  EXPECT_EQ(waitsForFirst, 2);

  ASSERT_EQ(kernelCount(), 1U);
  EXPECT_EQ(instances().at(0)["Launch"]["Device"], 0);
  EXPECT_TRUE(instances().at(0)["Hazards"].empty());
  const Json second = instances().at(1);
  EXPECT_EQ(second["Launch"]["Device"], 1);
  EXPECT_NE(second["Hazards"].value("peer", "").find("peer memory of GPU 0"), std::string::npos);
  const Snapshot before = readSnapshot(file(second["Prologue"]));
  EXPECT_EQ(readAll(*readSnapshot(file(second["Epilogue"]), &before).blobs.at(0).contents),
            bytesOf(20));

  cuda.device = 0;
  cuda.destroyContext();
  cuda.device = 1;
  launch(kernel, 3);
  EXPECT_EQ(waitsForFirst, 2);
  EXPECT_EQ(instances().at(2)["CapturedBytes"], 0);
}

} // namespace
} // namespace mneme::test
