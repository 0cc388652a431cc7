// All three kernels of app.cu in one. Its parameters have the names that theirs have.
__global__ void fused(const float *x, const float *bias, float *y, float factor, int n) {
  const int i = static_cast<int>((blockIdx.x * blockDim.x) + threadIdx.x);
  if (i < n)
    y[i] = fmaxf(factor * x[i], 0) + bias[i];
}
