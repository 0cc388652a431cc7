# Compiles `kernels`, a .cu file, into a fatbin for the common GPUs and into PTX for all others. The
# file `embedder` gets their paths as the macros `${macro}_FATBIN` and `${macro}_PTX`. OPTIONS go to
# nvcc, and ARCHITECTURES are further ones for the fatbin.
function(mneme_embed_kernels kernels embedder macro)
  cmake_parse_arguments(PARSE_ARGV 3 given "" "" "OPTIONS;ARCHITECTURES")
  cmake_path(GET kernels STEM name)
  set(source "${CMAKE_CURRENT_SOURCE_DIR}/${kernels}")
  set(fatbin "${CMAKE_CURRENT_BINARY_DIR}/${name}.fatbin")
  set(ptx "${CMAKE_CURRENT_BINARY_DIR}/${name}.ptx")
  set(lowering "${PROJECT_SOURCE_DIR}/cmake/LowerPtx.cmake")
  set(machine_code "")
  foreach(architecture IN ITEMS 80 90 100 120 ${given_ARCHITECTURES})
    list(APPEND machine_code -gencode arch=compute_75,code=sm_${architecture})
  endforeach()
  # Screen.hpp says why nothing may be fused. nvcc only preprocesses with the host's compiler.
  add_custom_command(OUTPUT "${ptx}" "${fatbin}" DEPENDS "${source}" "${lowering}"
    DEPFILE "${ptx}.d" VERBATIM
    COMMAND "${MNEME_NVCC}" -ptx -arch=compute_75 -std=c++20 --expt-relaxed-constexpr -fmad=false
            -ccbin "${CMAKE_CXX_COMPILER}" -allow-unsupported-compiler ${given_OPTIONS}
            -I "${PROJECT_SOURCE_DIR}/cpp" -I "${PROJECT_SOURCE_DIR}/cpp/snapshot/include"
            -MD -MF "${ptx}.d" -o "${ptx}" "${source}"
    COMMAND "${MNEME_NVCC}" -fatbin -fmad=false --threads 0 ${given_OPTIONS} ${machine_code}
            -ccbin "${CMAKE_CXX_COMPILER}" -allow-unsupported-compiler -o "${fatbin}" "${ptx}"
    COMMAND "${CMAKE_COMMAND}" "-Dptx=${ptx}" -P "${lowering}")
  set_property(SOURCE ${embedder} APPEND PROPERTY OBJECT_DEPENDS "${fatbin}" "${ptx}")
  set_property(SOURCE ${embedder} APPEND PROPERTY COMPILE_DEFINITIONS
    "${macro}_FATBIN=\"${fatbin}\"" "${macro}_PTX=\"${ptx}\"")
endfunction()
