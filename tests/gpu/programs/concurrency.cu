// Streams, threads, contexts and processes. Build it with `nvcc concurrency.cu -lcuda`.
#include "cases.hpp"

#include <atomic>
#include <csignal>
#include <spawn.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

extern "C" {
__global__ void increment(int *x) { ++x[threadIdx.x]; }
__global__ void consume(const int *from, int *to) { *to = *from + 1; }
__global__ void release(int *flag) { *flag = 1; }
__global__ void waitFor(const volatile int *flag, int *x) {
  while (*flag == 0) {
  }
  ++*x;
}
__global__ void startThenWait(volatile int *started, const volatile int *flag) {
  *started = 1;
  while (*flag == 0) {
  }
}
__global__ void produce(int *x, long long nanoseconds) {
  const auto now = [] {
    long long time = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  };
  for (const long long start = now(); now() - start < nanoseconds;) {
  }
  *x = 41;
}
__global__ void follow(int *const *arrays) { ++*arrays[threadIdx.x]; }
__global__ void accumulate(float *sums, int *count) {
  const unsigned thread = (blockIdx.x * blockDim.x) + threadIdx.x;
  atomicAdd(&sums[thread % 32], 1.0F / static_cast<float>(1 + (thread % 1009)));
  atomicAdd(count, 1);
}
}

static bool producer() {
  int *x = zeros(1);
  int *y = zeros(1);
  cudaStream_t first = newStream();
  cudaStream_t second = newStream();
  load(consume);
  produce<<<1, 1, 0, first>>>(x, 200'000'000);
  CHECK(cudaStreamWaitEvent(second, recordedIn(first)));
  consume<<<1, 1, 0, second>>>(x, y);
  return valueAt(y) == 42;
}

// The producer is in another context, and the two share pinned memory.
static bool contexts() {
  int *x = nullptr;
  int *y = zeros(1);
  CHECK(cudaHostAlloc(&x, sizeof(int), cudaHostAllocPortable));
  *x = 0;
  load(consume);
  CUcontext other = nullptr;
  CHECK(cuCtxCreate(&other, nullptr, 0, 0));
  produce<<<1, 1>>>(x, 200'000'000);
  cudaEvent_t produced = recordedIn(nullptr);
  CHECK(cuCtxPopCurrent(&other));
  CHECK(cudaStreamWaitEvent(nullptr, produced));
  consume<<<1, 1>>>(x, y);
  const bool ok = valueAt(y) == 42;
  CHECK(cuCtxDestroy(other));
  increment<<<1, 1>>>(y);
  return ok && valueAt(y) == 43;
}

// Eight threads allocate, copy and free, and the captured kernel's table points to their memory.
static bool crowd() {
  int *x = zeros(1);
  int **table = onDevice(std::vector<int *>(9, x));
  std::atomic<bool> ended{false};
  std::atomic<bool> ok{true};
  std::vector<std::thread> threads(8);
  for (size_t t = 0; t < threads.size(); ++t)
    threads[t] = std::thread([&, t] {
      for (int round = 0; !ended; ++round) {
        std::vector<int> values((t + 1) * 50000, round);
        int *copy = onDevice(values);
        CHECK(cudaMemcpy(table + 1 + t, &copy, sizeof copy, cudaMemcpyDefault));
        CHECK(cudaMemcpy(values.data(), copy, values.size() * sizeof(int), cudaMemcpyDefault));
        if (values.back() != round)
          ok = false;
        CHECK(cudaFree(copy));
      }
    });
  for (int round = 0; round < 10; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    follow<<<1, 1>>>(table);
  }
  ended = true;
  for (std::thread &thread : threads)
    thread.join();
  return ok && valueAt(x) == 10;
}

// As in a collective, a kernel waits for one that is launched after it.
static bool collective() {
  int *flag = zeros(1);
  int *x = zeros(1);
  cudaStream_t first = newStream();
  cudaStream_t second = newStream();
  load(release);
  for (int round = 0; round < 20; ++round) {
    CHECK(cudaMemset(flag, 0, sizeof(int)));
    CHECK(cudaDeviceSynchronize());
    waitFor<<<1, 1, 0, first>>>(flag, x);
    release<<<1, 1, 0, second>>>(flag);
    CHECK(cudaDeviceSynchronize());
  }
  increment<<<1, 1>>>(x);
  return valueAt(x) == 21;
}

// The program gives up on a kernel that never ends.
static bool hang() {
  waitFor<<<1, 1>>>(zeros(1), zeros(1));
  return cudaStreamQuery(nullptr) == cudaErrorNotReady;
}

// The job is killed while the kernel runs, which it says through pinned memory.
static bool killed() {
  int *started = nullptr;
  CHECK(cudaMallocHost(&started, sizeof(int)));
  *started = 0;
  std::thread([started] {
    while (*static_cast<volatile int *>(started) == 0)
      std::this_thread::yield();
    kill(getpid(), SIGKILL);
  }).detach();
  startThenWait<<<1, 1>>>(started, zeros(1));
  return cudaDeviceSynchronize() == cudaSuccess;
}

static bool once() {
  int *x = zeros(1);
  increment<<<1, 1>>>(x);
  return valueAt(x) == 1;
}

static bool succeeded(pid_t child) {
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

// A child from before CUDA starts, which ends by _exit; one from after; and a spawned one.
static bool children() {
  const pid_t early = fork();
  if (early == 0)
    _exit(once() ? 0 : 1);
  const bool ok = once();
  const pid_t late = fork();
  if (late == 0)
    std::exit(0);
  std::string self = "/proc/self/exe";
  std::string name = "once";
  const std::vector<char *> words{self.data(), name.data(), nullptr};
  pid_t spawned = 0;
  CHECK(posix_spawn(&spawned, words[0], nullptr, nullptr, words.data(), environ));
  return ok && succeeded(early) && succeeded(late) && succeeded(spawned) && once();
}

static bool atomics() {
  int *count = zeros(1);
  accumulate<<<2048, 256>>>(onDevice(std::vector<float>(32)), count);
  return valueAt(count) == 2048 * 256;
}

// Kernels of known lengths, on both sides of a reset.
static bool timed() {
  int *x = zeros(64);
  for (int round = 0; round < 1000; ++round)
    increment<<<1, round % 2 == 0 ? 32 : 64>>>(x);
  CHECK(cudaDeviceReset());
  x = zeros(1);
  produce<<<3, 1>>>(x, 100'000'000);
  return valueAt(x) == 41;
}

int main(int argc, char **argv) {
  return runCase(argc, argv,
                 {{"producer", producer},
                  {"contexts", contexts},
                  {"crowd", crowd},
                  {"collective", collective},
                  {"hang", hang},
                  {"killed", killed},
                  {"once", once},
                  {"children", children},
                  {"atomics", atomics},
                  {"timed", timed}});
}
