// Runs a chain of three kernels in many ways: chained CASE [ALLOCATOR_LIBRARY]
#include "chained_kernels.cuh"

#include <cstdint>
#include <cstdio>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <string>
#include <thread>
#include <utility>

constexpr int Count = 4096;
constexpr int Rounds = 10;
constexpr std::size_t Bytes = Count * sizeof(int);

#include "launching.hpp"

KERNEL feed(INDEX const int *from, int *to, int n) {
  if (THREAD < n)
    to[THREAD] = (to[THREAD] + from[THREAD]) % 1009;
}

struct Program {
  std::string which;
  void (*freeBlock)(void *, std::int64_t) = nullptr;
  int *x = filled<int>(Count, [](int at) { return at * 7 % 1009; });
  int *a = zeros<int>();
  int *b = zeros<int>();
  int *y = zeros<int>();
  int *witness = zeros<int>(1);
  long sum = 0;

  void read(const int *array) {
    std::vector<int> values(Count);
    copyBytes(values.data(), array, Bytes);
    for (int at = 0; at < Count; ++at)
      sum += long{values[at]} * (1 + (at % 97));
  }

  /// Each array is freed after its last use, and the output takes the memory of an earlier one.
  void inBlocks(bool isOdd) {
    int *out = which == "blocks-in-place" && isOdd ? x : a;
    launch(spread, x, a, Count);
    if (out == x)
      freeBlock(x, Bytes);
    launch(square, a, b, Count);
    freeBlock(a, Bytes);
    launch(shift, b, out, Count, witness);
    const bool isSaved = which == "blocks-saved" && isOdd;
    if (!isSaved)
      freeBlock(b, Bytes);
    nvtxRangePop();
    launch(feed, out, y, Count);
    if (isSaved)
      read(b);
  }

  void plainly(int round) {
    const bool isOdd = round % 2 == 1;
    const int n = which == "smaller" ? Count - (333 * round) : Count;
    launchOver(n, spread, x, a, n);
    if (which == "read" && isOdd)
      read(a);
    if (which == "changed")
      fill(a, Count, [=](int at) { return at + round; });
    launchOver(n, square, which == "crossed" && isOdd ? x : a, b, n);
    if (which == "left" && isOdd)
      launch(feed, b, y, Count);
    else
      launchOver(n, shift, b, y, n, witness);
    nvtxRangePop();
  }

  /// It frees an array and gets another, mostly at the same address.
  void withFrees() {
    int *first = zeros<int>();
    launch(spread, x, first, Count);
    launch(square, first, b, Count);
#ifdef __CUDACC__
    cudaFree(first);
    cudaMalloc(&first, Bytes);
#else
    mneme::host::release(first);
    first = mneme::host::allocate<int>(Count);
#endif
    launch(shift, b, first, Count, witness);
    launch(feed, first, y, Count);
    nvtxRangePop();
  }

#ifdef __CUDACC__
  cudaStream_t stream = nullptr;
  cudaGraphExec_t graph = nullptr;

  void queue(int *first, int *second) {
    spread<<<Count / 256, 256, 0, stream>>>(x, first, Count);
    if (which.ends_with("transfers")) {
      cudaMemsetAsync(second, 1, Bytes, stream);
      cudaMemcpyAsync(second, first, Bytes / 2, cudaMemcpyDeviceToDevice, stream);
    } else {
      square<<<Count / 256, 256, 0, stream>>>(first, second, Count);
    }
    shift<<<Count / 256, 256, 0, stream>>>(second, y, Count, witness);
  }

  void inPool(bool isOdd) {
    cudaMallocAsync(&a, Bytes, stream);
    spread<<<Count / 256, 256, 0, stream>>>(x, a, Count);
    cudaMallocAsync(&b, Bytes, stream);
    square<<<Count / 256, 256, 0, stream>>>(a, b, Count);
    cudaFreeAsync(a, stream);
    shift<<<Count / 256, 256, 0, stream>>>(b, y, Count, witness);
    if (which == "pool-kept" && isOdd)
      feed<<<Count / 256, 256, 0, stream>>>(b, y, Count);
    cudaFreeAsync(b, stream);
  }

  void capture() {
    cudaGraph_t captured = nullptr;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    if (which == "graph-branch") {
      cudaStream_t side = nullptr;
      cudaEvent_t event = nullptr;
      cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
      cudaEventCreate(&event);
      spread<<<Count / 256, 256, 0, stream>>>(x, a, Count);
      cudaEventRecord(event, stream);
      square<<<Count / 256, 256, 0, stream>>>(a, b, Count);
      shift<<<Count / 256, 256, 0, stream>>>(b, y, Count, witness);
      cudaStreamWaitEvent(side, event);
      feed<<<Count / 256, 256, 0, side>>>(a, x, Count);
      cudaEventRecord(event, side);
      cudaStreamWaitEvent(stream, event);
    } else {
      feed<<<Count / 256, 256, 0, stream>>>(y, x, Count);
      queue(a, b);
      feed<<<Count / 256, 256, 0, stream>>>(y, x, Count);
    }
    cudaStreamEndCapture(stream, &captured);
    cudaGraphInstantiate(&graph, captured);
    cudaGraphDestroy(captured);
  }

  /// The first kernel writes pinned memory, for which the host then waits without any call.
  void waitForFirst(int round) {
    static int *pinned = nullptr;
    if (pinned == nullptr)
      cudaMallocHost(&pinned, Bytes);
    volatile int *last = pinned + Count - 1;
    *last = 0;
    spread<<<Count / 256, 256, 0, stream>>>(x, pinned, Count);
    while (round % 2 == 1 && *last == 0)
      std::this_thread::yield();
    square<<<Count / 256, 256, 0, stream>>>(pinned, b, Count);
    shift<<<Count / 256, 256, 0, stream>>>(b, y, Count, witness);
  }

  bool inStream(int round) {
    if (stream == nullptr)
      cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaDeviceSynchronize();
    if (which.starts_with("pool")) {
      inPool(round % 2 == 1);
    } else if (which.starts_with("graph")) {
      if (graph == nullptr)
        capture();
      cudaGraphLaunch(graph, stream);
    } else if (which == "transfers") {
      queue(a, b);
    } else if (which == "waiting") {
      waitForFirst(round);
    } else if (which == "threads") { // Another thread waits for a chain that is not whole.
      spread<<<Count / 256, 256, 0, stream>>>(x, a, Count);
      std::thread([&] { cudaStreamSynchronize(stream), read(a); }).join();
    } else if (which == "own-stream") {
      cudaStream_t usual = std::exchange(stream, cudaStreamPerThread);
      queue(a, b);
      stream = usual;
    } else {
      return false;
    }
    nvtxRangePop();
    cudaDeviceSynchronize();
    return true;
  }
#else
  static bool inStream(int /*round*/) { return false; }
#endif

  void run(int round) {
    nvtxRangePushA(("round " + std::to_string(round)).c_str());
    if (which.starts_with("blocks"))
      inBlocks(round % 2 == 1);
    else if (which == "frees")
      withFrees();
    else if (!inStream(round))
      plainly(round);
    read(y);
    launch(feed, y, x, Count);
  }
};

int main(int count, char **words) {
  Program program{.which = count > 1 ? words[1] : "plain"};
  if (count > 2)
    program.freeBlock = reinterpret_cast<decltype(program.freeBlock)>(
        dlsym(dlopen(words[2], RTLD_NOW), "freeBlock"));
  for (int round = 0; round < Rounds; ++round)
    program.run(round);
  int witness = 0;
  copyBytes(&witness, program.witness, sizeof witness);
  std::printf("sum %ld\nwitness %d\n", program.sum, witness);
  if (program.which == "exit") { // It ends while the start of a chain is held back.
    launch(spread, program.x, program.a, Count);
    return 0;
  }
  return finish();
}
