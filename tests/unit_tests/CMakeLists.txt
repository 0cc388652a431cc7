find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(mneme_unit_tests
  AllocationTable.cpp
  ChunkedSnapshots.cpp
  Compare.cpp
  CuptiAdapter.cpp
  FakeCuda.cpp
  Gate.cpp
  GpuScan.cpp
  Reachability.cpp
  ReadWriteSnapshot.cpp)
target_link_libraries(mneme_unit_tests PRIVATE mneme_recorder_core GTest::gtest_main)
mneme_set_warnings(mneme_unit_tests)
# Unoptimised, the tests compile in half the time and avoid false warnings of GCC 12.
target_compile_options(mneme_unit_tests PRIVATE -O0)
gtest_discover_tests(mneme_unit_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
