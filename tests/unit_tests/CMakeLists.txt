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
  Imports.cpp
  KernelTraits.cpp
  OtherMemory.cpp
  Reachability.cpp
  ReadWriteSnapshot.cpp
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
set_property(SOURCE KernelTraits.cpp PROPERTY
  COMPILE_DEFINITIONS "MNEME_CUBIN_DIRECTORY=\"${CMAKE_CURRENT_BINARY_DIR}\"")

target_link_libraries(mneme_unit_tests PRIVATE mneme_recorder_core GTest::gtest_main)
mneme_set_warnings(mneme_unit_tests)
# Unoptimised, the tests compile in half the time and avoid false warnings of GCC 12.
target_compile_options(mneme_unit_tests PRIVATE -O0)
gtest_discover_tests(mneme_unit_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
