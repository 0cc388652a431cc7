add_library(mneme_binary STATIC CodeImage.cpp NamePattern.cpp)
mneme_set_warnings(mneme_binary)
