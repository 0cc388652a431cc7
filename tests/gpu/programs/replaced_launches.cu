// Launches the kernels of replaced_kernels.cuh in the way that its argument names. It prints a sum
// of the results, and the number of launches that an edit has run.
#include "../../programs/replaced_kernels.cuh"

#include "../../programs/launching.hpp"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <functional>
#include <map>
#include <string>

namespace {

const dim3 Grid = 4;
const dim3 Block = 256;

void expect(bool holds, const char *what) {
  if (!holds) {
    std::fprintf(stderr, "%s failed\n", what);
    std::exit(9);
  }
}
#define CHECK(call) expect(static_cast<int>(call) == 0, #call)

struct Program {
  Program() { CHECK(cudaStreamCreate(&stream)); }

  void addInto(cudaStream_t into, int size = Count) const {
    axpy<<<Grid, Block, 0, into>>>(size, a, x, y, step, witness);
  }
  void weighInto(cudaStream_t into) const { weigh<<<Grid, Block, 0, into>>>(x, y, witness); }

  cudaGraph_t captured(const std::function<void()> &work) const {
    cudaGraph_t graph = nullptr;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    work();
    CHECK(cudaStreamEndCapture(stream, &graph));
    return graph;
  }

  cudaGraphExec_t runNew(cudaGraph_t graph, int times) const {
    cudaGraphExec_t executable = nullptr;
    CHECK(cudaGraphInstantiate(&executable, graph));
    run(executable, times);
    return executable;
  }

  void run(cudaGraphExec_t executable, int times) const {
    for (int time = 0; time < times; ++time)
      CHECK(cudaGraphLaunch(executable, stream));
  }

  cudaStream_t stream = nullptr;
  int n = Count;
  float a = 2;
  float *x = filled<float>(Count, [](int at) { return static_cast<float>(at % 7); });
  float *y = zeros<float>();
  int step = 0;
  int *witness = zeros<int>(1);
  std::array<void *, 6> arguments{&n, &a, &x, &y, &step, &witness};
};

void plain(Program &it) {
  setGlobal(gain, 3.0F);
  setGlobal(offset, 4.0F);
  it.addInto(it.stream);
  it.weighInto(it.stream);
}

void capture(Program &it) {
  cudaGraph_t graph = it.captured([&] {
    it.addInto(it.stream);
    it.addInto(it.stream, Count - 1);
    it.addInto(it.stream);
  });
  cudaGraphExec_t executable = it.runNew(graph, 1);
  CHECK(cudaGraphDestroy(graph));
  it.run(executable, 4);
}

/// It reads its node back, and changes an argument through what it has read.
void nodes(Program &it) {
  cudaGraph_t graph = nullptr;
  cudaGraphNode_t node = nullptr;
  cudaKernelNodeParams given{
      reinterpret_cast<void *>(axpy), Grid, Block, 0, it.arguments.data(), nullptr};
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &given));
  cudaGraphExec_t executable = it.runNew(graph, 2);
  cudaKernelNodeParams read{};
  CHECK(cudaGraphKernelNodeGetParams(node, &read));
  expect(read.func == given.func && read.gridDim.x == Grid.x, "reading the node");
  for (const int size : {Count - 1, Count}) {
    *static_cast<int *>(read.kernelParams[0]) = size;
    CHECK(cudaGraphExecKernelNodeSetParams(executable, node, &read));
    it.run(executable, 2);
  }
}

void child(Program &it) {
  cudaGraph_t graph = nullptr;
  cudaGraphNode_t node = nullptr;
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphAddChildGraphNode(&node, graph, nullptr, 0,
                                   it.captured([&] { it.addInto(it.stream); })));
  cudaGraphExec_t executable = it.runNew(graph, 2);
  for (const int size : {Count - 1, Count}) {
    CHECK(cudaGraphExecChildGraphNodeSetParams(executable, node,
                                               it.captured([&] { it.addInto(it.stream, size); })));
    it.run(executable, 1);
  }
}

void update(Program &it) {
  cudaGraphExec_t executable = nullptr;
  for (const int size : {Count, Count - 1, Count, Count}) {
    cudaGraph_t graph = it.captured([&] { it.addInto(it.stream, size); });
    cudaGraphExecUpdateResultInfo outcome{};
    CHECK(executable == nullptr ? cudaGraphInstantiate(&executable, graph)
                                : cudaGraphExecUpdate(executable, graph, &outcome));
    CHECK(cudaGraphDestroy(graph));
    it.run(executable, 1);
  }
}

void pool(Program &it) {
  it.runNew(it.captured([&] {
    void *scratch = nullptr;
    CHECK(cudaMallocAsync(&scratch, 64, it.stream));
    it.addInto(it.stream);
    CHECK(cudaFreeAsync(scratch, it.stream));
  }),
            2);
}

void constants(Program &it) {
  cudaGraphExec_t executable = it.runNew(it.captured([&] { it.weighInto(it.stream); }), 0);
  for (const float value : {1.0F, 2.0F, 3.0F}) {
    setGlobal(gain, value);
    setGlobal(offset, value);
    it.run(executable, 1);
  }
}

void copying(Program &it) {
  it.runNew(it.captured([&] {
    CHECK(cudaMemcpyToSymbolAsync(gain, it.x + 5, sizeof(float), 0, cudaMemcpyDeviceToDevice,
                                  it.stream));
    it.weighInto(it.stream);
  }),
            2);
}

void overlapping(Program &it) {
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{Grid, Block, 0, it.stream, &overlap, 1};
  auto *other = zeros<float>();
  it.runNew(it.captured([&] {
    axpy<<<Grid, Block, 0, it.stream>>>(Count, it.a, it.x, other, it.step, it.witness);
    CHECK(cudaLaunchKernelExC(&config, reinterpret_cast<void *>(axpy), it.arguments.data()));
  }),
            2);
}

void deviceLaunched(Program &it) {
  cudaGraphExec_t executable = nullptr;
  CHECK(cudaGraphInstantiate(&executable, it.captured([&] { it.addInto(it.stream); }),
                             cudaGraphInstantiateFlagDeviceLaunch));
  it.run(executable, 2);
}

void conditional(Program &it) {
  cudaGraph_t graph = nullptr;
  cudaGraphNode_t node = nullptr;
  CHECK(cudaGraphCreate(&graph, 0));
  cudaGraphNodeParams branch{cudaGraphNodeTypeConditional};
  branch.conditional.type = cudaGraphCondTypeIf;
  branch.conditional.size = 1;
  CHECK(cudaGraphConditionalHandleCreate(&branch.conditional.handle, graph, 1,
                                         cudaGraphCondAssignDefault));
  CHECK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &branch));
  const cudaKernelNodeParams given{
      reinterpret_cast<void *>(axpy), Grid, Block, 0, it.arguments.data(), nullptr};
  CHECK(cudaGraphAddKernelNode(&node, branch.conditional.phGraph_out[0], nullptr, 0, &given));
  it.runNew(graph, 2);
}

/// The graph is instantiated while another context is current than its node's.
void otherContext(Program &it) {
  cudaGraph_t graph = it.captured([&] { it.addInto(it.stream); });
  CUcontext other = nullptr;
  CUgraphExec executable = nullptr;
  CHECK(cuCtxCreate(&other, nullptr, 0, 0));
  CHECK(cuGraphInstantiate(&executable, graph, 0));
  CHECK(cuCtxPopCurrent(nullptr));
  it.run(executable, 2);
}

void cooperative(Program &it) {
  CHECK(cudaLaunchCooperativeKernel(reinterpret_cast<void *>(axpy), Grid, Block,
                                    it.arguments.data(), 0, it.stream));
}

/// The cooperative launch is another configuration.
void calling(Program &it) {
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{Grid, Block, 0, it.stream, &overlap, 1};
  CHECK(cudaStreamSynchronize(it.stream));
  CHECK(cudaLaunchKernelExC(&config, reinterpret_cast<void *>(axpy), it.arguments.data()));
  CHECK(cudaLaunchCooperativeKernel(reinterpret_cast<void *>(axpy), Grid, Block,
                                    it.arguments.data(), 0, it.stream));
  CHECK(cudaDeviceSynchronize());
  it.addInto(cudaStreamPerThread);

  struct {
    int n;
    float a;
    float *x, *y;
    int step;
    int *witness;
  } packed{it.n, it.a, it.x, it.y, it.step, it.witness};
  std::size_t size = sizeof packed;
  std::array<void *, 5> extra{CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE,
                              &size, CU_LAUNCH_PARAM_END};
  CUfunction function = nullptr;
  CHECK(cudaGetFuncBySymbol(&function, reinterpret_cast<void *>(axpy)));
  CHECK(cuLaunchKernel(function, Grid.x, 1, 1, Block.x, 1, 1, 0, nullptr, nullptr, extra.data()));
}

} // namespace

int main(int /*count*/, char **words) {
  const std::map<std::string, void (*)(Program &)> cases{{"plain", plain},
                                                         {"reset", plain},
                                                         {"capture", capture},
                                                         {"nodes", nodes},
                                                         {"child", child},
                                                         {"update", update},
                                                         {"pool", pool},
                                                         {"constants", constants},
                                                         {"copying", copying},
                                                         {"calling", calling},
                                                         {"overlapping", overlapping},
                                                         {"device", deviceLaunched},
                                                         {"conditional", conditional},
                                                         {"context", otherContext},
                                                         {"cooperative", cooperative}};
  if (std::string(words[1]) == "reset") {
    Program first;
    plain(first);
    CHECK(cudaDeviceReset());
  }
  Program it;
  cases.at(words[1])(it);
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaGetLastError());
  std::vector<float> result(Count);
  int witnessed = 0;
  copyBytes(result.data(), it.y, Count * sizeof(float));
  copyBytes(&witnessed, it.witness, sizeof witnessed);
  double sum = 0;
  for (const float each : result)
    sum += each;
  std::printf("sum %.1f\nwitnessed %d\n", sum, witnessed);
}
