find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(mneme_unit_tests
  AllocationTable.cpp
  ChunkedSnapshots.cpp
  Compare.cpp
  CuptiAdapter.cpp
  FakeCuda.cpp
  FakeGraphs.cpp
  Gate.cpp
  GpuScan.cpp
  Graphs.cpp
  KernelTraits.cpp
  Launchers.cpp
  NonFinite.cpp
  OtherMemory.cpp
  Ptx.cpp
  Reachability.cpp
  ReadWriteSnapshot.cpp
  Replacing.cpp
  TextureObjects.cpp
  Waiting.cpp)

set(traits "${CMAKE_CURRENT_SOURCE_DIR}/traits.cu")
foreach(build IN ITEMS 75-false 90-false 90-true 120-false)
  string(REPLACE "-" ";-rdc=" flags "${build}")
  string(PREPEND flags "-arch=sm_")
  add_custom_command(OUTPUT "${build}.cubin" DEPENDS "${traits}" VERBATIM
    COMMAND "${MNEME_NVCC}" -cubin ${flags} -ccbin "${CMAKE_CXX_COMPILER}"
            -allow-unsupported-compiler -o "${build}.cubin" "${traits}")
  target_sources(mneme_unit_tests PRIVATE "${build}.cubin")
endforeach()
add_custom_command(OUTPUT all.fatbin DEPENDS "${traits}" VERBATIM
  COMMAND "${MNEME_NVCC}" -fatbin -no-compress -ccbin "${CMAKE_CXX_COMPILER}"
          -gencode arch=compute_75,code=compute_75 -gencode arch=compute_80,code=[compute_80,sm_90]
          -gencode arch=compute_120,code=compute_120 --threads 0
          -allow-unsupported-compiler -o all.fatbin "${traits}")
file(CONFIGURE OUTPUT empty.cu CONTENT "__global__ void empty() {}")
add_custom_command(OUTPUT specific.fatbin VERBATIM
  COMMAND "${MNEME_NVCC}" -fatbin -no-compress -ccbin "${CMAKE_CXX_COMPILER}"
          -gencode arch=compute_80,code=[compute_80,sm_80] -gencode arch=compute_86,code=compute_86
          -gencode arch=compute_90a,code=[compute_90a,sm_90a]
          -gencode arch=compute_90,code=compute_90 -gencode arch=compute_100f,code=compute_100f
          --threads 0 -allow-unsupported-compiler -o specific.fatbin empty.cu)
target_sources(mneme_unit_tests PRIVATE all.fatbin specific.fatbin)
set_property(SOURCE KernelTraits.cpp Ptx.cpp PROPERTY
  COMPILE_DEFINITIONS "MNEME_CUBIN_DIRECTORY=\"${CMAKE_CURRENT_BINARY_DIR}\"")

add_subdirectory(../fuzz fuzz)

target_link_libraries(mneme_unit_tests PRIVATE mneme_recorder_core GTest::gtest_main)
target_include_directories(mneme_unit_tests PRIVATE ../../cpp/launcher/include)
# In a batch with the headers of CUDA, it would need the runtime.
set_property(SOURCE Launchers.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
mneme_set_warnings(mneme_unit_tests)
# Unoptimised, the tests compile in half the time and avoid false warnings of GCC 12.
target_compile_options(mneme_unit_tests PRIVATE -O0)
gtest_discover_tests(mneme_unit_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
mneme_compile_in_batches(mneme_unit_tests 20)
