# The recorder links its own copy of the snapshot code, so that it depends on the application's
# libmnemert only through RecorderLink.hpp.
add_library(mneme_recorder_core STATIC
  AllocationTable.cpp
  AnnotationMap.cpp
  CodeImage.cpp
  Config.cpp
  DeviceState.cpp
  Files.cpp
  LoadedObject.cpp
  NamePattern.cpp
  Reachability.cpp
  RecordDatabase.cpp
  Recorder.cpp
  Report.cpp
  Selector.cpp
  cuda/CudaLaunch.cpp
  cuda/CuptiAdapter.cpp
  cuda/Driver.cpp
  cuda/DriverCalls.cpp
  cuda/ModuleRegistry.cpp
  cuda/ScopeMatcher.cpp
  cuda/Subscription.cpp
  host/HostAdapter.cpp
  host/HostReplay.cpp)
target_link_libraries(mneme_recorder_core PUBLIC
  mnemert mneme_cuda_headers mneme_json Threads::Threads ${CMAKE_DL_LIBS})

add_library(mneme_recorder MODULE EntryPoints.cpp)
target_link_libraries(mneme_recorder PRIVATE mneme_snapshot mneme_recorder_core)
target_link_options(mneme_recorder PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:-z,nodelete)
set_target_properties(mneme_recorder PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS mneme_recorder LIBRARY DESTINATION lib)
mneme_set_warnings(mneme_recorder_core mneme_recorder)
