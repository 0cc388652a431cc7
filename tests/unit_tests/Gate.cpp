#include "recorder/Gate.hpp"

#include <atomic>
#include <gtest/gtest.h>
#include <thread>
#include <vector>

namespace mneme::recorder {
namespace {

using namespace std::chrono_literals;

TEST(Gate, GivesUpOnACallThatStaysInsideAndReopens) {
  Gate gate;
  gate.enter();
  EXPECT_FALSE(gate.close(1ms));
  gate.enter();
  gate.leave();
  gate.leave();
  EXPECT_TRUE(gate.close(0ms));
}

TEST(Gate, ACaptureIsAloneAmongBusyThreads) {
  Gate gate;
  std::atomic<int> inside{0};
  std::atomic<int> passes{0};
  std::vector<std::jthread> threads(4);
  for (std::jthread &thread : threads)
    thread = std::jthread([&](const std::stop_token &stop) {
      while (!stop.stop_requested()) {
        gate.enter();
        ++inside;
        ++passes;
        std::this_thread::yield();
        --inside;
        gate.leave();
      }
    });
  for (int capture = 0; capture < 50; ++capture) {
    ASSERT_TRUE(gate.close(60s));
    const int before = passes;
    EXPECT_EQ(inside, 0);
    std::this_thread::sleep_for(200us);
    EXPECT_EQ(passes, before);
    gate.open();
    while (passes == before)
      std::this_thread::yield();
  }
}

} // namespace
} // namespace mneme::recorder
