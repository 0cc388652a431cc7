# Compiles `kernels`, a .cu file, into a fatbin. The file `embedder` gets its path as the macro
# `macro`. Further arguments go to nvcc.
function(mneme_embed_kernels kernels embedder macro)
  cmake_path(GET kernels STEM name)
  set(source "${CMAKE_CURRENT_SOURCE_DIR}/${kernels}")
  set(fatbin "${CMAKE_CURRENT_BINARY_DIR}/${name}.fatbin")
  # Screen.hpp says why nothing may be fused. nvcc only preprocesses with the host's compiler.
  add_custom_command(OUTPUT "${fatbin}" DEPENDS "${source}" DEPFILE "${fatbin}.d" VERBATIM
    COMMAND "${MNEME_NVCC}" -fatbin -std=c++20 --expt-relaxed-constexpr -fmad=false --threads 0
            -ccbin "${CMAKE_CXX_COMPILER}" -allow-unsupported-compiler ${ARGN}
            -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90
            -gencode arch=compute_100,code=sm_100 -gencode arch=compute_120,code=sm_120
            -I "${PROJECT_SOURCE_DIR}/cpp" -I "${PROJECT_SOURCE_DIR}/cpp/snapshot/include"
            -MD -MF "${fatbin}.d" -o "${fatbin}" "${source}")
  set_property(SOURCE ${embedder} APPEND PROPERTY OBJECT_DEPENDS "${fatbin}")
  set_property(SOURCE ${embedder} APPEND PROPERTY COMPILE_DEFINITIONS "${macro}=\"${fatbin}\"")
endfunction()

# PTX, for the GPUs that get no machine code.
set(MNEME_PORTABLE_CODE -gencode arch=compute_75,code=compute_75)
