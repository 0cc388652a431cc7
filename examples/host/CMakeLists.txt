# The program that `mneme demo` records where there is no GPU.
add_library(mneme_demo_kernels SHARED smooth.cpp)
target_link_libraries(mneme_demo_kernels PRIVATE Mneme::mnemert)
add_executable(mneme_demo main.cpp)
target_link_libraries(mneme_demo PRIVATE mneme_demo_kernels)
set_target_properties(mneme_demo mneme_demo_kernels PROPERTIES INSTALL_RPATH "$ORIGIN")
mneme_set_warnings(mneme_demo mneme_demo_kernels)
install(TARGETS mneme_demo mneme_demo_kernels RUNTIME DESTINATION lib LIBRARY DESTINATION lib)
