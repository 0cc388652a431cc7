# The recorder links its own copy of the snapshot code, so that it depends on the application's
# libmnemert only through RecorderLink.hpp.
add_library(mneme_recorder_core STATIC
  Capture.cpp
  ChainFinder.cpp
  Config.cpp
  LoadedObject.cpp
  Recorder.cpp
  Report.cpp
  Step.cpp
  Survey.cpp
  Vendor.cpp
  cuda/BoundedWait.cpp
  cuda/CudaDevice.cpp
  cuda/CudaLaunch.cpp
  cuda/DeviceCode.cpp
  cuda/Driver.cpp
  cuda/GreenContexts.cpp
  cuda/Hazards.cpp
  cuda/LaunchTimer.cpp
  cuda/ScopeMatcher.cpp
  cuda/StreamCaptures.cpp
  cuda/calls/GraphCalls.cpp
  cuda/calls/LaunchCalls.cpp
  cuda/calls/MemoryCalls.cpp
  cuda/calls/ModuleCalls.cpp
  cuda/calls/NewerCalls.cpp
  cuda/calls/Ordering.cpp
  cuda/calls/StreamCalls.cpp
  cuda/calls/TextureCalls.cpp
  cuda/chains/CapturedFrees.cpp
  cuda/chains/Chain.cpp
  cuda/chains/ChainHolder.cpp
  cuda/code/KernelResolver.cpp
  cuda/code/KernelTraits.cpp
  cuda/code/ModuleRegistry.cpp
  cuda/code/Ptx.cpp
  cuda/cupti/Cupti.cpp
  cuda/cupti/CuptiAdapter.cpp
  cuda/cupti/CuptiVersion.cpp
  cuda/cupti/KernelTimes.cpp
  cuda/cupti/Subscription.cpp
  cuda/graphs/ConditionalBodies.cpp
  cuda/graphs/GraphChains.cpp
  cuda/graphs/GraphRecorder.cpp
  cuda/graphs/GraphShadow.cpp
  cuda/graphs/GraphStages.cpp
  cuda/replace/CodeLoader.cpp
  cuda/replace/GlobalReader.cpp
  cuda/replace/GraphReplacer.cpp
  cuda/replace/LaunchReplacer.cpp
  cuda/replace/SplitGraph.cpp
  cuda/replace/StandIn.cpp
  cuda/replace/StreamRouter.cpp
  cuda/textures/Arrays.cpp
  cuda/textures/TextureObjects.cpp
  host/HostAdapter.cpp
  host/HostReplacer.cpp
  hunt/DeclaredTypes.cpp
  hunt/NanSearch.cpp
  hunt/NonFinite.cpp
  memory/Aliases.cpp
  memory/AllocationTable.cpp
  memory/AnnotationMap.cpp
  memory/Blocks.cpp
  memory/CopyRing.cpp
  memory/DeviceState.cpp
  memory/FreedBlocks.cpp
  memory/PointerSearch.cpp
  memory/Reachability.cpp
  memory/Scanner.cpp
  memory/TextureSearch.cpp
  origin/Interpreter.cpp
  origin/LaunchOrigin.cpp
  origin/Ranges.cpp
  replace/Case.cpp
  replace/ChainMatch.cpp
  replace/Formula.cpp
  replace/OriginalArguments.cpp
  replace/Replacements.cpp
  replace/WatchedLauncher.cpp
  select/ChangeWatch.cpp
  select/Rank.cpp
  select/ScalarArguments.cpp
  select/Selector.cpp
  sequence/SequenceCapture.cpp
  sequence/SequenceMemory.cpp
  sequence/Sequences.cpp
  store/Files.cpp
  store/Journal.cpp
  store/SnapshotStore.cpp)
target_link_libraries(mneme_recorder_core PUBLIC
  mnemert mneme_launcher mneme_cuda_headers mneme_json Threads::Threads ${CMAKE_DL_LIBS})
mneme_embed_kernels(cuda/ScanKernel.cu cuda/DeviceCode.cpp MNEME_SCAN)

add_library(mneme_recorder MODULE EntryPoints.cpp origin/KokkosTools.cpp origin/Nvtx.cpp)
target_link_libraries(mneme_recorder PRIVATE mneme_snapshot mneme_recorder_core)
target_link_options(mneme_recorder PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:-z,nodelete)
set_target_properties(mneme_recorder PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS mneme_recorder LIBRARY DESTINATION lib)
mneme_set_warnings(mneme_recorder_core mneme_recorder)
mneme_compile_in_batches(mneme_recorder_core 42)
mneme_compile_in_batches(mneme_recorder 3)
