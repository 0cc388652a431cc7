// Ten kernels that each change 4 KiB, launched a hundred times each.
#include <utility>

constexpr int Count = 1024;

template <int Number> __global__ void small(float *x, float step) {
  const unsigned at = (blockIdx.x * blockDim.x) + threadIdx.x;
  x[at] = (0.5F * x[at]) + step + Number;
}

template <int... Number>
static void launchEach(float *x, float step, std::integer_sequence<int, Number...> /*numbers*/) {
  for (const auto kernel : {small<Number>...})
    kernel<<<Count / 256, 256>>>(x, step);
}

int main() {
  float *x = nullptr;
  cudaMalloc(&x, Count * sizeof(float));
  cudaMemset(x, 0, Count * sizeof(float));
  for (int step = 0; step < 100; ++step)
    launchEach(x, static_cast<float>(step), std::make_integer_sequence<int, 10>());
  return cudaDeviceSynchronize() == cudaSuccess ? 0 : 1;
}
