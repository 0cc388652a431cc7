# Built through pip, which installs everything inside the Python package; see pyproject.toml.
cmake_minimum_required(VERSION 3.26)
project(mneme VERSION ${SKBUILD_PROJECT_VERSION} LANGUAGES CXX)

option(MNEME_BUILD_TESTS "Build the C++ unit tests, and treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

function(mneme_set_warnings)
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE -Wall -Wextra -Wshadow)
    set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ${MNEME_BUILD_TESTS})
  endforeach()
endfunction()

# Most of the time of the compiler, and of clang-tidy, goes into headers that all files of a target
# share. So these targets are compiled in batches, and their private names must be distinct.
function(mneme_compile_in_batches target size)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE ${size})
endfunction()

include(cmake/Dependencies.cmake)
include(cmake/DeviceCode.cmake)

# Private headers are included with their layer's name, as in "recorder/Gate.hpp".
include_directories(cpp)
add_subdirectory(cpp/snapshot)
add_subdirectory(cpp/compare)
add_subdirectory(cpp/binary)
add_subdirectory(cpp/launcher)
add_subdirectory(cpp/runtime)
add_subdirectory(cpp/replay)
add_subdirectory(cpp/recorder)
add_subdirectory(cpp/bindings)
add_subdirectory(cpp/export)
add_subdirectory(cpp/commands)
add_subdirectory(examples/host)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(mnemeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT mnemeTargets NAMESPACE Mneme:: DESTINATION lib/cmake/mneme)
install(FILES cmake/mnemeConfig.cmake cmake/MnemeFunctions.cmake
              "${PROJECT_BINARY_DIR}/mnemeConfigVersion.cmake"
        DESTINATION lib/cmake/mneme)

if(MNEME_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/unit_tests)
endif()
