# cmake -S examples/cuda -B build/reduction -Dmneme_DIR="$(mneme config cmakedir)"
cmake_minimum_required(VERSION 3.26)
project(reduction LANGUAGES CXX CUDA)
find_package(mneme REQUIRED)

add_executable(reduction reduction.cu)
set_target_properties(reduction PROPERTIES CUDA_STANDARD 20)
add_mneme(reduction)
