nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS
  Chunks.cpp Code.cpp Comparison.cpp Conflicts.cpp HostReplay.cpp Module.cpp
  Runtime.cpp Snapshots.cpp)
# LD_LIBRARY_PATH may lead to another release's libmnemert. So the extension has its own copy of the
# snapshot and comparison code, and takes from libmnemert only what every release has.
target_link_libraries(_core PRIVATE mneme_snapshot mneme_compare mneme_binary mneme_replay)
target_link_options(_core PRIVATE LINKER:-Bsymbolic-functions)
mneme_set_warnings(_core)
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
install(TARGETS _core LIBRARY DESTINATION .)
mneme_compile_in_batches(_core 20)
