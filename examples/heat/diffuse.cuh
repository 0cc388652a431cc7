#pragma once

/// One explicit step of the heat equation on a square plate, whose edge keeps its temperature.
__global__ void diffuse(const float *now, float *next, int n, float rate) {
  const int row = static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x);
  const int column = static_cast<int>((blockIdx.y * blockDim.y) + threadIdx.y);
  if (row < 1 || column < 1 || row >= n - 1 || column >= n - 1)
    return;
  const int at = (row * n) + column;
  const float around = now[at - 1] + now[at + 1] + now[at - n] + now[at + n];
  next[at] = now[at] + (rate * (around - (4 * now[at])));
}
