// The documented uses of record_scope and annotate. Each launch writes a number of its own into
// `data`, by which the tests tell what was recorded.
#include "mneme/MnemeAnnotation.hpp"
#include "mneme/MnemeRecordScope.hpp"

#include <cstdio>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

void launchOtherNamesake(int *x, cudaStream_t stream = nullptr);
void runInPlainScope(void (*kernel)(int *, int), void (*work)());

__global__ void foo(int *data, int mark) { *data = mark; }
__global__ void bar(int *data, int mark) { *data = mark; }
template <class T> __global__ void generic(int *data, T mark) { *data = static_cast<int>(mark); }
__global__ void overloaded(int *data, int mark) { *data = mark; }
__global__ void overloaded(int *data, float mark) { *data = static_cast<int>(mark); }
static __global__ void namesake(int *x) { *x = 7; }
namespace {
__global__ void hidden(int *data, int mark) { *data = mark; }
} // namespace

__global__ void waitForHost(const volatile int *flag) {
  while (*flag == 0)
    __nanosleep(1000);
}

__global__ void scale(double *x, double a) { // scale: first line
  const unsigned i = threadIdx.x;
  x[i] = a * i;
} // scale: last line

namespace {

int *data = nullptr;

void advanceSolution(int iter) {
  foo<<<1, 1>>>(data, iter);
  bar<<<1, 1>>>(data, 100 + iter);
}

void everyKernelAtIterationFive() {
  for (int iter = 0; iter < 8; ++iter) {
    const mneme::record_scope scope(iter == 5);
    advanceSolution(iter);
  }
}

void oneKernel() {
  for (int iter = 0; iter < 8; ++iter) {
    {
      const mneme::record_scope scope(foo, iter == 5);
      advanceSolution(iter);
    }
    foo<<<1, 1>>>(data, 200 + iter);
  }
}

void nested() {
  const mneme::record_scope outer(foo, false);
  {
    const mneme::record_scope inner(foo, true);
    foo<<<1, 1>>>(data, 1);
  }
  foo<<<1, 1>>>(data, 2);
}

void selectors() {
  const mneme::record_scope specialization(generic<double>);
  const mneme::record_scope overload(static_cast<void (*)(int *, float)>(overloaded));
  const mneme::record_scope internal(namesake);
  const mneme::record_scope anonymous(hidden);
  generic<<<1, 1>>>(data, 1.0F);
  generic<<<1, 1>>>(data, 2.0);
  overloaded<<<1, 1>>>(data, 3);
  overloaded<<<1, 1>>>(data, 4.0F);
  launchOtherNamesake(data);
  namesake<<<1, 1>>>(data);
  hidden<<<1, 1>>>(data, 8);
}

void runtimeLaunchCalls() {
  const mneme::record_scope scope(foo);
  int mark = 0;
  for (const auto kernel : {foo, bar}) {
    std::vector<void *> arguments{static_cast<void *>(&data), &mark};
    ++mark;
    cudaLaunchKernel(kernel, 1, 1, arguments.data());
    ++mark;
    cudaLaunchCooperativeKernel(kernel, 1, 1, arguments.data());
    const cudaLaunchConfig_t config{.gridDim = 1, .blockDim = 1};
    cudaLaunchKernelEx(&config, kernel, data, ++mark);
  }
}

void workerThreads() {
  const mneme::record_scope scope(true);
  std::thread([] { foo<<<1, 1>>>(data, 1); }).join();
  std::thread([] {
    const mneme::record_scope own(foo);
    foo<<<1, 1>>>(data, 2);
  }).join();
}

// It would hang if entering or leaving a scope waited for the running kernel.
void noSynchronisation() {
  volatile int *flag = nullptr;
  cudaMallocHost(&flag, sizeof *flag);
  *flag = 0;
  waitForHost<<<1, 1>>>(flag);
  {
    const mneme::record_scope all(true), one(foo, true);
  }
  *flag = 1;
}

void annotations() {
  constexpr int N = 64;
  double *output = nullptr;
  __half *halves = nullptr;
  __nv_bfloat16 *brains = nullptr;
  cudaMalloc(&output, N * sizeof(double));
  cudaMalloc(&halves, N * sizeof(__half));
  cudaMalloc(&brains, N * sizeof(__nv_bfloat16));
  mneme::annotate(halves, {.tag = "halves"});
  mneme::annotate(brains, {.tag = "brains"});
  mneme::annotate<double>(output, mneme::Metadata{
                                      .threshold = 1e-6,
                                      .threshold_kind = mneme::ThresholdKind::Relative,
                                      .norm = mneme::Norm::Linf,
                                      .tag = std::string("my_buffer"),
                                  });
  scale<<<1, N>>>(output, 2);
  mneme::annotate(output, mneme::Metadata{
                              .builtin = mneme::BuiltinDType::F64,
                              .threshold = 1e-3,
                              .threshold_kind = mneme::ThresholdKind::Relative,
                              .norm = mneme::Norm::Linf,
                              .tag = std::string("output_vector"),
                          });
  scale<<<1, N>>>(output, 3);
}

} // namespace

int main(int argc, char **argv) {
  const std::map<std::string, std::function<void()>> cases{
      {"iteration", everyKernelAtIterationFive},
      {"one_kernel", oneKernel},
      {"nested", nested},
      {"selectors", selectors},
      {"launch_calls", runtimeLaunchCalls},
      {"plain_cxx", [] { runInPlainScope(bar, [] { advanceSolution(1); }); }},
      {"threads", workerThreads},
      {"no_sync", noSynchronisation},
      {"annotations", annotations},
      {"many", [] {
         for (int iter = 0; iter < 25; ++iter) {
           foo<<<1 + iter, 1>>>(data, iter);
           bar<<<1 + iter, 1>>>(data, 100 + iter);
         }
       }}};
  if (argc != 2 || !cases.contains(argv[1]))
    return 2;
  cudaMalloc(&data, sizeof *data);
  cudaMemset(data, 0, sizeof *data);
  mneme::annotate(data, {.tag = "mark"});
  cases.at(argv[1])();
  const bool ok = cudaDeviceSynchronize() == cudaSuccess && cudaGetLastError() == cudaSuccess;
  std::printf("%s %s\n", argv[1], ok ? "ok" : "WRONG");
  return ok ? 0 : 1;
}
