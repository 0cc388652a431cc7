# A project that knows Mneme only as an installed package.
cmake_minimum_required(VERSION 3.26)
project(spec_examples LANGUAGES CXX CUDA)
find_package(mneme REQUIRED)

add_executable(spec_examples spec_examples.cu plain_cxx_scope.cpp ../namesake.cu)
set_target_properties(spec_examples PROPERTIES CUDA_STANDARD 20)
add_mneme(spec_examples)
