add_library(mneme_snapshot OBJECT
  BytesLayout.cpp
  Compare.cpp
  DiffLayout.cpp
  DiffRanges.cpp
  Fields.cpp
  OutputFile.cpp
  Snapshot.cpp
  SnapshotFormat.cpp
  SnapshotInput.cpp)
target_include_directories(mneme_snapshot PUBLIC include)
install(DIRECTORY include/ DESTINATION include)
mneme_set_warnings(mneme_snapshot)
