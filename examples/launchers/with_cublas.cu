// A launcher for `sgemm`. Mneme supplies the handle, set to the launch's stream.
#include <cublas_v2.h>

cublasStatus_t withCublas(cublasHandle_t handle, const float *a, const float *b, float *c, int m,
                          int n, int k) {
  const float one = 1;
  const float zero = 0;
  // cuBLAS is column-major, so it computes the transposed product.
  return cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &one, b, n, a, k, &zero, c, n);
}
