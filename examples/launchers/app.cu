// Three slow kernels, each of which needs host code to become fast. See docs/launchers.md.
//
//     nvcc -O3 -arch=native -lineinfo app.cu -o app && ./app total
#include <chrono>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

constexpr int Steps = 500;
constexpr int Threads = 256;

__global__ void total(const int *x, int *out, int n) {
  __shared__ int sum;
  if (threadIdx.x == 0)
    sum = 0;
  __syncthreads();
  int own = 0;
  for (int i = static_cast<int>(threadIdx.x); i < n; i += Threads)
    own += x[i];
  atomicAdd(&sum, own);
  __syncthreads();
  if (threadIdx.x == 0)
    *out = sum;
}

__global__ void sgemm(const float *a, const float *b, float *c, int m, int n, int k) {
  const int column = static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x);
  const int row = static_cast<int>((blockIdx.y * blockDim.y) + threadIdx.y);
  if (row >= m || column >= n)
    return;
  float sum = 0;
  for (int i = 0; i < k; ++i)
    sum += a[(row * k) + i] * b[(i * n) + column];
  c[(row * n) + column] = sum;
}

__global__ void transpose(const float *in, float *out, int rows, int columns) {
  const int column = static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x);
  const int row = static_cast<int>((blockIdx.y * blockDim.y) + threadIdx.y);
  if (row < rows && column < columns)
    out[(column * rows) + row] = in[(row * columns) + column];
}

template <class Element> Element *filled(int count) {
  // NOLINTNEXTLINE(bugprone-random-generator-seed): every run is to have the same data.
  static std::minstd_rand random;
  std::vector<Element> values(count);
  for (int i = 0; i < count; ++i)
    values[i] = static_cast<Element>((static_cast<double>(random() % 20001) / 1000) - 10);
  Element *array = nullptr;
  cudaMalloc(&array, count * sizeof(Element));
  cudaMemcpy(array, values.data(), count * sizeof(Element), cudaMemcpyHostToDevice);
  return array;
}

/// Prints the last element of the result, and the time of each step but the first.
template <class Element, class Step> void run(const Element *last, Step step) {
  step();
  cudaDeviceSynchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 1; i < Steps; ++i)
    step();
  Element result{};
  cudaMemcpy(&result, last, sizeof result, cudaMemcpyDeviceToHost);
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  std::printf("result %.4g\nmicroseconds %.1f\n", static_cast<double>(result),
              time.count() / (Steps - 1));
}

int main(int argc, char **argv) {
  const std::string which = argc > 1 ? argv[1] : "total";
  const dim3 block(32, 8);
  if (which == "total") {
    const int n = 1 << 25;
    const int *x = filled<int>(n);
    int *out = filled<int>(1);
    run(out, [&] { total<<<1, Threads>>>(x, out, n); });
  } else if (which == "sgemm") {
    const int m = 1536, n = 2048, k = 1024;
    const float *a = filled<float>(m * k), *b = filled<float>(k * n);
    float *c = filled<float>(m * n);
    run(&c[(m * n) - 1], [&] { sgemm<<<dim3(n / 32, m / 8), block>>>(a, b, c, m, n, k); });
  } else {
    const int rows = 4096, columns = 8192;
    const float *in = filled<float>(rows * columns);
    float *out = filled<float>(rows * columns);
    run(&out[rows + 7],
        [&] { transpose<<<dim3(columns / 32, rows / 8), block>>>(in, out, rows, columns); });
  }
  return cudaGetLastError();
}
