# Finds what the build needs. Only headers and nvcc are taken from CUDA: nothing links against it.
find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
  OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)

# NVIDIA's wheels, else an installed toolkit. Not cached: pip's build environments come and go.
list(TRANSFORM python_path APPEND /nvidia/cu13 OUTPUT_VARIABLE cuda_roots)
list(APPEND cuda_roots $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda)
add_library(mneme_cuda_headers INTERFACE)
foreach(header cuda.h cupti.h crt/host_defines.h nvtx3/nvToolsExt.h)
  unset(directory)
  find_path(directory ${header} HINTS ${cuda_roots} PATH_SUFFIXES include extras/CUPTI/include
            NO_CACHE)
  if(NOT directory)
    message(FATAL_ERROR "${header} of CUDA 13 was not found. Build with pip, which fetches it, "
                        "or set CUDA_HOME to a toolkit.")
  endif()
  target_include_directories(mneme_cuda_headers SYSTEM INTERFACE "${directory}")
endforeach()

find_program(MNEME_NVCC nvcc HINTS ${cuda_roots} PATH_SUFFIXES bin NO_CACHE)
if(NOT MNEME_NVCC)
  message(FATAL_ERROR "nvcc of CUDA 13 was not found. Build with pip, which fetches it, or set "
                      "CUDA_HOME to a toolkit.")
endif()

add_library(mneme_json INTERFACE)
find_package(nlohmann_json 3.11 CONFIG QUIET)
if(nlohmann_json_FOUND)
  target_link_libraries(mneme_json INTERFACE nlohmann_json::nlohmann_json)
else()
  find_path(json_directory nlohmann/json.hpp HINTS ${python_path}
            PATH_SUFFIXES nlohmann_json/include NO_CACHE REQUIRED)
  target_include_directories(mneme_json SYSTEM INTERFACE "${json_directory}")
endif()
