// What Mneme is measured against, and the cases that features.cu lacks. Knows nothing of Mneme.
//
//   references floor MIB THREADS DIRECTORY     pinned copies and parallel writes, nothing else
//   references baseline MIB DIRECTORY          a capture as LLNL's Mneme makes it; MIB change
//   references again                           two launches on 2 GiB that each change 1 MiB
//   references hold GIB                        one launch that can reach this much
//   references graph NODES                     launches of a chain of empty kernels
//   references storm LAUNCHES
#include <cuda_runtime.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <fstream>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <unistd.h>
#include <vector>

namespace {

constexpr size_t MiB = size_t{1} << 20;
constexpr size_t GiB = size_t{1} << 30;

void expect(bool holds, const char *what) {
  if (!holds) {
    std::fprintf(stderr, "%s failed\n", what);
    std::exit(1);
  }
}
#define CHECK(call) expect((call) == cudaSuccess, #call)

__global__ void noise(float *x, size_t seed, size_t count) {
  for (size_t i = (blockIdx.x * blockDim.x) + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    size_t mixed = (i + (seed << 40)) * 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 29)) * 0xbf58476d1ce4e5b9;
    x[i] = static_cast<float>(mixed >> 40) * 0x1p-24F;
  }
}

__global__ void axpy(const float *x, float *y, size_t count) {
  for (size_t i = (blockIdx.x * blockDim.x) + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    y[i] += 2 * x[i];
}

__global__ void empty() {}

float *noisy(size_t size) {
  static size_t seed = 0;
  float *x = nullptr;
  CHECK(cudaMalloc(&x, size));
  noise<<<1024, 256>>>(x, ++seed, size / sizeof(float));
  return x;
}

void update(const float *x, float *y, size_t size) { axpy<<<4096, 256>>>(x, y, size / sizeof *y); }

/// Prints as features.cu does.
void timed(const char *what, const std::function<void()> &work, size_t launches = 1) {
  CHECK(cudaDeviceSynchronize());
  const auto start = std::chrono::steady_clock::now();
  work();
  CHECK(cudaDeviceSynchronize());
  const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
  std::printf("%s: %.3f us per launch\n", what, taken.count() / static_cast<double>(launches));
}

/// Its pinned memory and its files are there before the clock starts.
void copyAndWrite(size_t size, size_t threads, const std::string &directory) {
  constexpr size_t Slot = 2 * MiB;
  const char *source = reinterpret_cast<char *>(noisy(size));
  char *pinned = nullptr;
  CHECK(cudaMallocHost(&pinned, threads * Slot));
  std::vector<int> files(threads);
  for (size_t lane = 0; lane < threads; ++lane)
    files[lane] =
        ::open((directory + "/" + std::to_string(lane)).c_str(), O_WRONLY | O_CREAT, 0600);
  std::atomic<size_t> next{0};
  timed("floor", [&] {
    std::vector<std::thread> writers(threads);
    for (size_t lane = 0; lane < threads; ++lane)
      writers[lane] = std::thread([&, lane] {
        char *slot = pinned + (lane * Slot);
        for (size_t at = 0; (at = next.fetch_add(Slot)) < size;) {
          const size_t length = std::min(Slot, size - at);
          CHECK(cudaMemcpyAsync(slot, source + at, length, cudaMemcpyDefault, cudaStreamPerThread));
          CHECK(cudaStreamSynchronize(cudaStreamPerThread));
          expect(::write(files[lane], slot, length) == static_cast<ssize_t>(length), "write");
        }
      });
    for (std::thread &writer : writers)
      writer.join();
  });
}

using HostCopy = std::unique_ptr<char, decltype(&std::free)>;

HostCopy download(const float *buffer) {
  HostCopy copy(static_cast<char *>(std::malloc(GiB)), std::free);
  CHECK(cudaMemcpy(copy.get(), buffer, GiB, cudaMemcpyDeviceToHost));
  return copy;
}

void writeChangedRuns(const char *before, const char *after, std::ofstream &file) {
  for (size_t at = 0; at < GiB; ++at) {
    if (before[at] == after[at])
      continue;
    const size_t offset = at;
    while (at < GiB && before[at] != after[at])
      ++at;
    const size_t length = at - offset;
    file.write(reinterpret_cast<const char *>(&offset), sizeof offset);
    file.write(reinterpret_cast<const char *>(&length), sizeof length);
    file.write(after + offset, static_cast<std::streamsize>(length));
  }
}

/// All live memory through pageable copies, then a diff of byte runs on one core.
void captureEverything(size_t changed, const std::string &directory) {
  const std::vector<float *> live{noisy(GiB), noisy(GiB)};
  timed("baseline", [&] {
    std::ofstream prologue(directory + "/prologue", std::ios::binary);
    std::ofstream epilogue(directory + "/epilogue", std::ios::binary);
    std::vector<HostCopy> before;
    for (const float *buffer : live)
      prologue.write(before.emplace_back(download(buffer)).get(), GiB);
    update(live[0], live[1], changed);
    for (size_t index = 0; index < live.size(); ++index)
      writeChangedRuns(before[index].get(), download(live[index]).get(), epilogue);
    expect(prologue.flush() && epilogue.flush(), "write");
  });
}

void launchChain(size_t nodes) {
  constexpr size_t Launches = 1000;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  CHECK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
  for (size_t node = 0; node < nodes; ++node)
    empty<<<1, 1, 0, cudaStreamPerThread>>>();
  CHECK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph));
  const auto launch = [&] {
    CHECK(cudaGraphLaunch(executable, cudaStreamPerThread));
    CHECK(cudaStreamSynchronize(cudaStreamPerThread));
  };
  launch();
  timed(
      "graph",
      [&] {
        for (size_t count = 0; count < Launches; ++count)
          launch();
      },
      Launches);
}

void printPeakMemory() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);)
    if (line.rfind("VmHWM", 0) == 0)
      std::printf("%s\n", line.c_str());
}

} // namespace

int main(int argc, char **argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto number = [&](size_t index) { return std::stoul(words.at(index)); };
  if (words.at(0) == "floor") {
    copyAndWrite(number(1) * MiB, number(2), words.at(3));
  } else if (words[0] == "baseline") {
    captureEverything(number(1) * MiB, words.at(2));
  } else if (words[0] == "again") {
    const float *x = noisy(GiB);
    float *y = noisy(GiB);
    for (const char *what : {"first", "further"})
      timed(what, [&] { update(x, y, MiB); });
  } else if (words[0] == "hold") {
    float *x = noisy(number(1) * GiB);
    timed("axpy", [&] { update(x, x, MiB); });
    printPeakMemory();
  } else if (words[0] == "graph") {
    launchChain(number(1));
  } else {
    const auto storm = [launches = number(1)] {
      for (size_t launch = 0; launch < launches; ++launch)
        empty<<<1, 1>>>();
    };
    empty<<<1, 1>>>();
    timed("empty", storm, number(1));
  }
}
