// Many launches of a kernel that does almost nothing, so that their time is that of launching.
//
//   tiny AMOUNT LAUNCHES
#include <chrono>
#include <cstdio>
#include <cstdlib>

__global__ void bump(int *counter, int amount) { *counter += amount; }

int main(int /*count*/, char **words) {
  const auto number = [&](int at) { return static_cast<int>(std::strtol(words[at], nullptr, 10)); };
  const int amount = number(1);
  const int launches = number(2);
  int *counter = nullptr;
  cudaMalloc(&counter, sizeof *counter);
  cudaMemset(counter, 0, sizeof *counter);
  bump<<<1, 1>>>(counter, amount);
  cudaDeviceSynchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int launch = 0; launch < launches; ++launch)
    bump<<<1, 1>>>(counter, amount);
  const cudaError_t result = cudaDeviceSynchronize();
  const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
  std::printf("bump: %.3f us\n", taken.count() / launches);
  return result;
}
