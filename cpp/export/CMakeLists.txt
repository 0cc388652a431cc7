# `mneme export` ships these as source, with the comparison that replay uses.
set(to share/export/src)
install(FILES Makefile DESTINATION share/export)
install(DIRECTORY ./ DESTINATION ${to}/export FILES_MATCHING PATTERN "*.[ch]pp")
install(DIRECTORY ../compare/ DESTINATION ${to}/compare
        FILES_MATCHING PATTERN "*.[ch]pp" PATTERN include EXCLUDE)
install(FILES ../snapshot/FileDescriptor.hpp ../snapshot/Portable.hpp DESTINATION ${to}/snapshot)
install(FILES ../compare/include/mneme/MnemeCompare.hpp ../snapshot/include/mneme/MnemeMetadata.hpp
              ../runtime/include/mneme/MnemeHost.hpp
        DESTINATION ${to}/mneme)

if(MNEME_BUILD_TESTS) # For the warnings, and for clang-tidy.
  add_library(mneme_export OBJECT CudaTarget.cpp HostTarget.cpp Manifest.cpp Replay.cpp)
  target_link_libraries(mneme_export PRIVATE mnemert mneme_cuda_headers)
  mneme_set_warnings(mneme_export)
endif()
