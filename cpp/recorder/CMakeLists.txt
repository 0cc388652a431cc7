# The recorder links its own copy of the snapshot code, so that it depends on the application's
# libmnemert only through RecorderLink.hpp.
add_library(mneme_recorder_core STATIC
  AllocationTable.cpp
  AnnotationMap.cpp
  CodeImage.cpp
  Config.cpp
  CopyRing.cpp
  DeviceState.cpp
  Files.cpp
  Imports.cpp
  LoadedObject.cpp
  NamePattern.cpp
  PointerSearch.cpp
  Reachability.cpp
  RecordDatabase.cpp
  Recorder.cpp
  Report.cpp
  Scanner.cpp
  Selector.cpp
  SnapshotStore.cpp
  Survey.cpp
  Vendor.cpp
  cuda/BoundedWait.cpp
  cuda/CudaDevice.cpp
  cuda/CudaLaunch.cpp
  cuda/Cupti.cpp
  cuda/CuptiAdapter.cpp
  cuda/DeviceCode.cpp
  cuda/Driver.cpp
  cuda/GraphCalls.cpp
  cuda/GraphRecorder.cpp
  cuda/GraphShadow.cpp
  cuda/GraphStages.cpp
  cuda/Hazards.cpp
  cuda/KernelResolver.cpp
  cuda/KernelTimes.cpp
  cuda/KernelTraits.cpp
  cuda/LaunchCalls.cpp
  cuda/MemoryCalls.cpp
  cuda/ModuleCalls.cpp
  cuda/ModuleRegistry.cpp
  cuda/NewerCalls.cpp
  cuda/Ptx.cpp
  cuda/ScopeMatcher.cpp
  cuda/Subscription.cpp
  host/HostAdapter.cpp
  host/HostReplay.cpp)
target_link_libraries(mneme_recorder_core PUBLIC
  mnemert mneme_cuda_headers mneme_json Threads::Threads ${CMAKE_DL_LIBS})

foreach(kernels ScanKernel ReplayKernels)
  set(source "${CMAKE_CURRENT_SOURCE_DIR}/cuda/${kernels}.cu")
  set(fatbin "${CMAKE_CURRENT_BINARY_DIR}/${kernels}.fatbin")
  # Screen.hpp says why nothing may be fused. nvcc only preprocesses with the host's compiler.
  add_custom_command(OUTPUT "${fatbin}" DEPENDS "${source}" DEPFILE "${fatbin}.d" VERBATIM
    COMMAND "${MNEME_NVCC}" -fatbin -std=c++20 --expt-relaxed-constexpr -fmad=false --threads 0
            -ccbin "${CMAKE_CXX_COMPILER}" -allow-unsupported-compiler
            -gencode arch=compute_75,code=compute_75 -gencode arch=compute_80,code=sm_80
            -gencode arch=compute_90,code=sm_90 -gencode arch=compute_100,code=sm_100
            -gencode arch=compute_120,code=sm_120
            -I "${PROJECT_SOURCE_DIR}/cpp" -I "${PROJECT_SOURCE_DIR}/cpp/snapshot/include"
            -MD -MF "${fatbin}.d" -o "${fatbin}" "${source}")
  set_property(SOURCE cuda/DeviceCode.cpp APPEND PROPERTY OBJECT_DEPENDS "${fatbin}")
endforeach()
set_property(SOURCE cuda/DeviceCode.cpp PROPERTY
  COMPILE_DEFINITIONS "MNEME_FATBIN_DIRECTORY=\"${CMAKE_CURRENT_BINARY_DIR}\"")

add_library(mneme_recorder MODULE EntryPoints.cpp)
target_link_libraries(mneme_recorder PRIVATE mneme_snapshot mneme_recorder_core)
target_link_options(mneme_recorder PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:-z,nodelete)
set_target_properties(mneme_recorder PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS mneme_recorder LIBRARY DESTINATION lib)
mneme_set_warnings(mneme_recorder_core mneme_recorder)
