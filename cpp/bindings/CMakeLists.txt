nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS
  Chunks.cpp Code.cpp Comparison.cpp HostReplay.cpp Module.cpp Runtime.cpp Snapshots.cpp)
target_link_libraries(_core PRIVATE mneme_binary mneme_replay)
mneme_set_warnings(_core)
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
install(TARGETS _core LIBRARY DESTINATION .)
