// A kernel that does its work only in code for the GPU's own architecture, as CUTLASS's do.
__global__ void fill(int *out) {
#ifdef __CUDA_ARCH_SPECIFIC__
  out[(blockIdx.x * blockDim.x) + threadIdx.x] = 7;
#endif
}

int main() {
  int *out = nullptr;
  cudaMalloc(&out, 1024 * sizeof *out);
  cudaMemset(out, 0, 1024 * sizeof *out);
  fill<<<8, 128>>>(out);
  return cudaDeviceSynchronize();
}
