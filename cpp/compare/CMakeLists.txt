add_library(mneme_compare OBJECT Compare.cpp Screen.cpp Unordered.cpp)
target_include_directories(mneme_compare PUBLIC include ../snapshot/include)
# Screen.hpp says why nothing may be fused. Comparisons that may trap cannot be vectorised.
target_compile_options(mneme_compare PRIVATE -ffp-contract=off -fno-trapping-math)
install(DIRECTORY include/ DESTINATION include)
mneme_set_warnings(mneme_compare)
