// CUDA graphs. Build it with `nvcc graphs.cu namesake.cu -lcuda`.
#include "cases.hpp"

#include <atomic>
#include <cooperative_groups.h>
#include <thread>

/// Launches the `namesake` of namesake.cu, which adds 100.
void launchOtherNamesake(int *x, cudaStream_t stream);
static __global__ void namesake(int *x) { *x += 10; }

__global__ void add(int *x, int amount) { *x += amount; }
__global__ void twice(int *x) { *x *= 2; }
__global__ void addTo(int *x, const int *y) { *x += *y; }
__global__ void addAtOffset(int *x, ptrdiff_t offset) { x[offset] += ++*x; }
__global__ void speak(int *x) { printf("spoke %d\n", ++*x); }
__global__ void waitFor(const volatile int *flag, int *x) {
  while (*flag == 0) {
  }
  ++*x;
}
__global__ void gridSync(int *x) {
  cooperative_groups::this_grid().sync();
  atomicAdd(x, 1);
}
__global__ void clusterSize(int *x) {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  atomicAdd(x, static_cast<int>(cooperative_groups::this_cluster().num_blocks()));
#endif
}

static void countCall(void *calls) { ++*static_cast<int *>(calls); }

static cudaGraph_t captured(const std::function<void(cudaStream_t)> &work) {
  static thread_local cudaStream_t stream = newStream();
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work(stream);
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

static cudaGraphExec_t instantiated(cudaGraph_t graph, unsigned long long flags = 0) {
  cudaGraphExec_t executable = nullptr;
  CHECK(cudaGraphInstantiate(&executable, graph, flags));
  return executable;
}

static void launch(cudaGraphExec_t executable, int times = 1) {
  while (times-- > 0)
    CHECK(cudaGraphLaunch(executable, nullptr));
}

static std::vector<cudaGraphNode_t> nodesOf(cudaGraph_t graph) {
  std::vector<cudaGraphNode_t> nodes(16);
  size_t count = nodes.size();
  CHECK(cudaGraphGetNodes(graph, nodes.data(), &count));
  nodes.resize(count);
  return nodes;
}

// x goes 1, 2, 5; 6, 12, 15; 16, 32, 35; 36, 72, 75.
static bool chain() {
  int *x = zeros(1);
  int *three = onDevice<int>({3});
  cudaGraph_t graph = captured([&](cudaStream_t stream) {
    add<<<1, 1, 0, stream>>>(x, 1);
    twice<<<1, 1, 0, stream>>>(x);
    addTo<<<1, 1, 0, stream>>>(x, three);
  });
  cudaGraphExec_t executable = instantiated(graph);
  CHECK(cudaGraphDestroy(graph));
  launch(executable, 4);
  CHECK(cudaGraphExecDestroy(executable));
  return valueAt(x) == 75;
}

static bool offset() {
  int *x = zeros(1 << 20);
  zeros(1 << 22);
  int *y = zeros(1 << 22) + (1 << 21);
  launch(instantiated(captured([&](auto stream) { addAtOffset<<<1, 1, 0, stream>>>(x, y - x); })),
         3);
  return valueAt(x) == 3 && valueAt(y) == 6;
}

// Every kind of node that can be run alone, in two branches. None may run twice.
static bool mixed() {
  int *x = zeros(1);
  int *y = zeros(64);
  int *spoken = zeros(1);
  int *result = nullptr;
  int calls = 0;
  CHECK(cudaMallocHost(&result, sizeof(int)));
  cudaStream_t side = newStream();
  cudaEvent_t before = recordedIn(side);
  cudaEvent_t after = recordedIn(side);
  cudaGraph_t inner = captured([&](cudaStream_t stream) {
    CHECK(cudaStreamWaitEvent(stream, before, cudaEventWaitExternal));
    add<<<1, 1, 0, stream>>>(x, 1);
    CHECK(cudaStreamWaitEvent(side, recordedIn(stream)));
    CHECK(cudaMemset2DAsync(y, 32, 0, 8, 4, side));
    add<<<2, 1, 0, side>>>(y + 1, 0);
    addTo<<<1, 1, 0, side>>>(y, x);
    speak<<<1, 1, 0, stream>>>(spoken);
    CHECK(cudaLaunchHostFunc(stream, countCall, &calls));
    CHECK(cudaStreamWaitEvent(stream, recordedIn(side)));
    twice<<<1, 1, 0, stream>>>(y);
    CHECK(cudaMemcpyAsync(result, y, sizeof(int), cudaMemcpyDefault, stream));
    CHECK(cudaEventRecordWithFlags(after, stream, cudaEventRecordExternal));
  });
  cudaGraph_t outer = nullptr;
  cudaGraphNode_t first = nullptr;
  cudaGraphNode_t second = nullptr;
  CHECK(cudaGraphCreate(&outer, 0));
  CHECK(cudaGraphAddChildGraphNode(&first, outer, nullptr, 0, inner));
  CHECK(cudaGraphAddChildGraphNode(&second, outer, &first, 1, inner));
  launch(instantiated(outer), 2);
  CHECK(cudaEventSynchronize(after));
  CHECK(cudaDeviceSynchronize());
  return *result == 8 && calls == 4;
}

// Each launch follows an update of another kind. The graph adds to x, and adds y to it.
static bool updates() {
  int *x = zeros(1);
  int *y = zeros(2);
  int *sources = onDevice<int>({1000, 2000});
  std::vector<int> calls(3);
  const auto build = [&](int amount) {
    return captured([&](cudaStream_t stream) {
      add<<<1, 1, 0, stream>>>(x, amount);
      CHECK(cudaMemcpyAsync(y, sources, sizeof(int), cudaMemcpyDefault, stream));
      addTo<<<1, 1, 0, stream>>>(x, y);
      CHECK(cudaMemsetAsync(y + 1, 1, 1, stream));
      CHECK(cudaLaunchHostFunc(stream, countCall, calls.data()));
    });
  };
  cudaGraph_t graph = build(1);
  const std::vector<cudaGraphNode_t> nodes = nodesOf(graph);
  cudaGraphExec_t executable = instantiated(graph);
  const auto adds = [&](int amount) {
    const int before = valueAt(x);
    launch(executable);
    return valueAt(x) == before + amount;
  };
  int amount = 2;
  std::vector<void *> arguments{static_cast<void *>(&x), &amount};
  const cudaKernelNodeParams kernel{reinterpret_cast<void *>(add), 1, 1, 0, arguments.data(), {}};

  CHECK(cudaGraphKernelNodeSetParams(nodes[0], &kernel)); // The executable graph is not affected.
  bool ok = adds(1001);
  CHECK(cudaGraphExecKernelNodeSetParams(executable, nodes[0], &kernel));
  amount = 3;
  ok &= adds(1002);
  CHECK(cudaGraphExecMemcpyNodeSetParams1D(executable, nodes[1], y, sources + 1, sizeof(int),
                                           cudaMemcpyDefault));
  const cudaMemsetParams memset{y + 1, 0, 7, 1, 1, 1};
  CHECK(cudaGraphExecMemsetNodeSetParams(executable, nodes[3], &memset));
  const cudaHostNodeParams host{countCall, &calls[1]};
  CHECK(cudaGraphExecHostNodeSetParams(executable, nodes[4], &host));
  ok &= adds(2002) && valueAt(y + 1) == 7 && calls[1] == 1;

  CHECK(cudaGraphNodeSetEnabled(executable, nodes[2], 0));
  ok &= adds(2);
  cudaGraph_t other = build(4);
  cudaGraphExecUpdateResultInfo info{};
  CHECK(cudaGraphExecUpdate(executable, other, &info));
  CHECK(cudaGraphDestroy(other));
  ok &= adds(4);
  CHECK(cudaGraphNodeSetEnabled(executable, nodes[2], 1));
  cudaGraphNodeParams generic{};
  generic.type = cudaGraphNodeTypeKernel;
  generic.kernel = {kernel.func, 1, 1, 0, arguments.data(), {}};
  CHECK(cudaGraphExecNodeSetParams(executable, nodes[0], &generic));
  ok &= adds(1003);

  cudaGraph_t parent = nullptr;
  cudaGraphNode_t child = nullptr;
  CHECK(cudaGraphCreate(&parent, 0));
  CHECK(cudaGraphAddChildGraphNode(&child, parent, nullptr, 0, graph));
  executable = instantiated(parent);
  CHECK(cudaGraphExecChildGraphNodeSetParams(executable, child, build(5)));
  ok &= adds(1005);
  CHECK(cudaGraphChildGraphNodeGetGraph(child, &graph));
  amount = 6;
  CHECK(cudaGraphExecKernelNodeSetParams(executable, nodesOf(graph)[0], &kernel));
  return adds(1006) && ok;
}

// A cooperative kernel, then a cluster that is allowed to start early.
static bool attributes() {
  int *x = zeros(1);
  launch(instantiated(captured([&](cudaStream_t stream) {
    void *argument = static_cast<void *>(&x);
    CHECK(cudaLaunchCooperativeKernel(reinterpret_cast<void *>(gridSync), 8, 1, &argument, 0,
                                      stream));
    add<<<1, 1, 0, stream>>>(x, 100);
    std::vector<cudaLaunchAttribute> chosen(2);
    chosen[0].id = cudaLaunchAttributeClusterDimension;
    chosen[0].val.clusterDim = {4, 1, 1};
    chosen[1].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    chosen[1].val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{8, 1, 0, stream, chosen.data(), 2};
    CHECK(cudaLaunchKernelEx(&config, clusterSize, x));
  })));
  return valueAt(x) == 140;
}

static bool namesakes() {
  int *x = zeros(1);
  launch(instantiated(captured([&](cudaStream_t stream) {
    namesake<<<1, 1, 0, stream>>>(x);
    launchOtherNamesake(x, stream);
  })));
  return valueAt(x) == 110;
}

// The first branch ends only once the second has run.
static bool waiting() {
  int *x = zeros(1);
  int *flag = zeros(1);
  cudaStream_t side = newStream();
  launch(instantiated(captured([&](cudaStream_t stream) {
    add<<<1, 1, 0, stream>>>(x, 1);
    CHECK(cudaStreamWaitEvent(side, recordedIn(stream)));
    waitFor<<<1, 1, 0, stream>>>(flag, x);
    add<<<1, 1, 0, side>>>(flag, 1);
    CHECK(cudaStreamWaitEvent(stream, recordedIn(side)));
    twice<<<1, 1, 0, stream>>>(x);
  })));
  int seen = 0;
  CHECK(cudaMemcpy(&seen, x, sizeof seen, cudaMemcpyDefault)); // Ordered by the stream alone.
  return seen == 4;
}

static bool fault() {
  int *x = zeros(1);
  const cudaError_t launched = cudaGraphLaunch(instantiated(captured([&](cudaStream_t stream) {
                                                 twice<<<1, 1, 0, stream>>>(x + (size_t{1} << 36));
                                                 add<<<1, 1, 0, stream>>>(x, 1);
                                               })),
                                               nullptr);
  return (launched == cudaSuccess || launched == cudaErrorIllegalAddress) &&
         cudaDeviceSynchronize() == cudaErrorIllegalAddress;
}

static bool allocates() {
  int *x = zeros(1);
  int *y = nullptr;
  launch(instantiated(captured([&](cudaStream_t stream) {
    CHECK(cudaMallocAsync(&y, sizeof(int), stream));
    CHECK(cudaMemsetAsync(y, 0, sizeof(int), stream));
    add<<<1, 1, 0, stream>>>(y, 5);
  })));
  addTo<<<1, 1>>>(x, y);
  return valueAt(x) == 5;
}

static bool conditional() {
  int *x = zeros(1);
  cudaGraph_t graph = captured([&](auto stream) { add<<<1, 1, 0, stream>>>(x, 1); });
  cudaGraphNodeParams condition{};
  condition.type = cudaGraphNodeTypeConditional;
  condition.conditional.size = 1;
  CHECK(cudaGraphConditionalHandleCreate(&condition.conditional.handle, graph, 1,
                                         cudaGraphCondAssignDefault));
  cudaGraphNode_t node = nullptr;
  CHECK(cudaGraphAddNode(&node, graph, nodesOf(graph).data(), nullptr, 1, &condition));
  void *argument = static_cast<void *>(&x);
  const cudaKernelNodeParams kernel{reinterpret_cast<void *>(twice), 1, 1, 0, &argument, {}};
  CHECK(cudaGraphAddKernelNode(&node, condition.conditional.phGraph_out[0], nullptr, 0, &kernel));
  launch(instantiated(graph), 2);
  return valueAt(x) == 6;
}

static bool forDevice() {
  int *x = zeros(1);
  launch(instantiated(captured([&](auto stream) { add<<<1, 1, 0, stream>>>(x, 1); }),
                      cudaGraphInstantiateFlagDeviceLaunch));
  return valueAt(x) == 1;
}

__device__ int copied;

// One thread captures in global mode, over and over, while another updates and launches.
static bool capturing() {
  constexpr int Rounds = 200;
  int *x = zeros(1);
  int *y = zeros(1);
  cudaStream_t stream = newStream();
  cudaGraph_t graph = captured([&](auto into) { add<<<1, 1, 0, into>>>(x, 1); });
  cudaGraphExec_t executable = instantiated(graph);
  std::atomic<bool> ended{false};
  std::thread capturer([&] {
    while (!ended) {
      CHECK(cudaGraphDestroy(captured([&](cudaStream_t into) {
        twice<<<1, 1, 0, into>>>(y);
        CHECK(cudaMemcpyToSymbolAsync(copied, y, sizeof(int), 0, cudaMemcpyDefault, into));
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      })));
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  });
  for (int round = 0; round < Rounds; ++round) {
    add<<<1, 1, 0, stream>>>(x, 1);
    cudaGraphExecUpdateResultInfo info{};
    CHECK(cudaGraphExecUpdate(executable, graph, &info));
    CHECK(cudaGraphLaunch(executable, stream));
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  ended = true;
  capturer.join();
  return valueAt(x) == 2 * Rounds;
}

static bool reset() {
  int *x = zeros(1);
  launch(instantiated(captured([&](auto stream) { twice<<<1, 1, 0, stream>>>(x); })));
  CHECK(cudaDeviceReset());
  bool ok = false;
  std::thread([&] { ok = chain(); }).join(); // This thread's stream has ended.
  return ok;
}

int main(int argc, char **argv) {
  return runCase(argc, argv,
                 {{"chain", chain},
                  {"offset", offset},
                  {"mixed", mixed},
                  {"updates", updates},
                  {"attributes", attributes},
                  {"namesakes", namesakes},
                  {"waiting", waiting},
                  {"fault", fault},
                  {"allocates", allocates},
                  {"conditional", conditional},
                  {"for_device", forDevice},
                  {"capturing", capturing},
                  {"reset", reset}});
}
