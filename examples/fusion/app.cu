// Three kernels that are bound by memory, and pass two arrays on. It knows nothing of Mneme.
#include <chrono>
#include <cstdio>
#include <vector>

__global__ void scale(const float *x, float *scaled, float factor, int n) {
  const int i = static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x);
  if (i < n)
    scaled[i] = factor * x[i];
}

__global__ void clamp(const float *scaled, float *clamped, int n) {
  const int i = static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x);
  if (i < n)
    clamped[i] = fmaxf(scaled[i], 0);
}

__global__ void add(const float *clamped, const float *bias, float *y, int n) {
  const int i = static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x);
  if (i < n)
    y[i] = clamped[i] + bias[i];
}

static float *filled(int n, int period) {
  std::vector<float> values(n);
  for (int i = 0; i < n; ++i)
    values[i] = (static_cast<float>(i * 7919L % period) - 300) / 64;
  float *array = nullptr;
  cudaMalloc(&array, n * sizeof(float));
  cudaMemcpy(array, values.data(), n * sizeof(float), cudaMemcpyHostToDevice);
  return array;
}

int main() {
  constexpr int Count = 1 << 24;
  constexpr int Steps = 2000;
  float *x = filled(Count, 1009);
  float *bias = filled(Count, 613);
  float *scaled = filled(Count, 1);
  float *clamped = filled(Count, 1);
  float *y = filled(Count, 1);
  const auto step = [&] {
    scale<<<Count / 256, 256>>>(x, scaled, 1.5F, Count);
    clamp<<<Count / 256, 256>>>(scaled, clamped, Count);
    add<<<Count / 256, 256>>>(clamped, bias, y, Count);
  };

  step();
  cudaDeviceSynchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int done = 0; done < Steps; ++done)
    step();
  cudaDeviceSynchronize();
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;

  std::vector<float> result(Count);
  const int error = cudaMemcpy(result.data(), y, Count * sizeof(float), cudaMemcpyDeviceToHost);
  double sum = 0;
  for (const float each : result)
    sum += each;
  std::printf("sum %.17g; microseconds a step: %.1f\n", sum, time.count() / Steps);
  return error;
}
