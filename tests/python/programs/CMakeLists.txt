# A project that knows Mneme only as an installed package.
cmake_minimum_required(VERSION 3.26)
project(host_cases LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_package(mneme 0.1 REQUIRED)

add_library(cases SHARED awkward_cases.cpp memory_cases.cpp selection_cases.cpp
  sequence_cases.cpp store_cases.cpp variant_cases.cpp)
add_mneme(cases)
add_executable(app main.cpp)
target_link_libraries(app cases)
