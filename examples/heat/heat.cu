// Heat spreads over a plate from a row of heaters. docs/tutorial.md makes it faster.
//
//     ./heat [BLOCK_X BLOCK_Y]
#include "diffuse.cuh"

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <utility>
#include <vector>

constexpr int Side = 4096;
constexpr int Heaters = 64;
constexpr int Steps = 2000;

__global__ void heat(float *plate, int n, float power) {
  plate[(n * (n / 2)) + (threadIdx.x * (n / Heaters)) + (n / Heaters / 2)] += power;
}

void check(cudaError_t result) {
  if (result != cudaSuccess) {
    std::fprintf(stderr, "heat: %s\n", cudaGetErrorString(result));
    std::exit(1);
  }
}

int main(int argc, char **argv) {
  const auto size = [&](int at) { return argc == 3 ? std::strtoul(argv[at], nullptr, 10) : 32; };
  const dim3 block(size(1), size(2));
  if (block.x == 0 || block.y == 0)
    check(cudaErrorInvalidConfiguration);
  const dim3 grid((Side + block.x - 1) / block.x, (Side + block.y - 1) / block.y);

  std::vector<float> plate(std::size_t{Side} * Side);
  for (std::size_t at = 0; at < plate.size(); ++at)
    plate[at] = 20 + static_cast<float>(at * at % 7);
  const std::size_t bytes = plate.size() * sizeof(float);
  float *now = nullptr;
  float *next = nullptr;
  for (float **copy : {&now, &next}) {
    check(cudaMalloc(copy, bytes));
    check(cudaMemcpy(*copy, plate.data(), bytes, cudaMemcpyHostToDevice));
  }

  const auto start = std::chrono::steady_clock::now();
  for (int step = 0; step < Steps; ++step) {
    heat<<<1, Heaters>>>(now, Side, 50);
    diffuse<<<grid, block>>>(now, next, Side, 0.2F);
    std::swap(now, next);
  }
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  check(cudaMemcpy(plate.data(), now, bytes, cudaMemcpyDeviceToHost));
  std::printf("total heat %.3f after %d steps, in %.3f s\n",
              std::accumulate(plate.begin(), plate.end(), 0.0), Steps, elapsed.count());
}
