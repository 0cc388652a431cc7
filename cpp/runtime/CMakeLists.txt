add_library(mnemert SHARED Annotation.cpp Host.cpp RecorderLink.cpp RecordScope.cpp)
add_library(Mneme::mnemert ALIAS mnemert)
target_include_directories(mnemert PUBLIC
  "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp/snapshot/include>"
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/cpp/compare/include>"
  "$<INSTALL_INTERFACE:include>")
target_compile_features(mnemert INTERFACE cxx_std_17)
target_link_libraries(mnemert PRIVATE mneme_snapshot mneme_compare Threads::Threads ${CMAKE_DL_LIBS})
# The recorder and the fork handlers keep pointers into the library.
target_link_options(mnemert PRIVATE LINKER:-z,nodelete)

install(TARGETS mnemert EXPORT mnemeTargets LIBRARY DESTINATION lib)
install(DIRECTORY include/ DESTINATION include)
mneme_set_warnings(mnemert)
mneme_compile_in_batches(mnemert 20)
