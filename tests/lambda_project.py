"""A CUDA program of several files, whose kernel is a lambda in the manner of Kokkos and RAJA."""

from support import run, tool

BODY = "c[i] = a[i] + times * twice(b[i]);"
#: Both have their captures in another order. The wrong one compiles to the recorded code.
RIGHT = "const float own = times * twice(b[i]); c[i] = own + a[i];"
WRONG = "c[i] = b[i] + times * twice(a[i]);"

FILES = {
    "CMakeLists.txt": """cmake_minimum_required(VERSION 3.24)
project(app CXX CUDA)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_executable(app src/main.cpp src/update.cpp src/twice.cu)
set_source_files_properties(src/update.cpp PROPERTIES LANGUAGE CUDA)
set_target_properties(app PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
target_include_directories(app PRIVATE include)
target_compile_definitions(app PRIVATE THREADS=128)
target_compile_options(app PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda;-lineinfo>")
""",
    "include/forall.hpp": """#pragma once
__host__ __device__ float twice(float x);
template <class Body> __global__ void forall(int n, Body body) {
  if (const int i = blockIdx.x * THREADS + threadIdx.x; i < n)
    body(i);
}
""",
    "src/twice.cu": "__host__ __device__ float twice(float x) { return 2 * x; }\n",
    "src/main.cpp": "int update();\nint main() { return update(); }\n",
    "src/update.cpp": f"""#include "forall.hpp"
int update() {{
  const int n = 4096;
  int times = n / 1024;
  float *a, *b, *c, *d;
  cudaMallocManaged(&a, 4 * n);
  cudaMallocManaged(&b, 4 * n);
  cudaMallocManaged(&c, 4 * n);
  cudaMallocManaged(&d, 4 * n);
  for (int i = 0; i < n; ++i)
    a[i] = 1 + i, b[i] = 5 * i;
  forall<<<n / THREADS, THREADS>>>(n, [=] __host__ __device__(int i) {{
    {BODY}
  }});
  return cudaDeviceSynchronize();
}}
""",
}


def write_project(root):
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def edit_lambda(root, body):
    (root / "src/update.cpp").write_text(FILES["src/update.cpp"].replace(BODY, body))
    return root / "src/update.cpp"


def build_project(root, architecture):
    options = f"-DCMAKE_CUDA_ARCHITECTURES={architecture}", f"-DCMAKE_CUDA_COMPILER={tool('nvcc')}"
    run(tool("cmake"), "-S", root, "-B", root / "build", *options)
    run(tool("cmake"), "--build", root / "build", "--parallel")
    return root / "build" / "app"
