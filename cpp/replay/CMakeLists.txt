add_library(mneme_replay STATIC
  AccessWatch.cpp Breakpoints.cpp Conflicts.cpp DeviceCode.cpp HostLibrary.cpp HostReplay.cpp
  Ordering.cpp Verdicts.cpp)
target_link_libraries(mneme_replay PUBLIC mnemert mneme_launcher Threads::Threads ${CMAKE_DL_LIBS})
mneme_embed_kernels(ReplayKernels.cu DeviceCode.cpp MNEME_KERNELS)
mneme_embed_kernels(TracePatches.cu DeviceCode.cpp MNEME_PATCHES OPTIONS --compile-as-tools-patch
  ARCHITECTURES 75)
mneme_set_warnings(mneme_replay)
mneme_compile_in_batches(mneme_replay 20)
