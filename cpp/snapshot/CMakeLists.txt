add_library(mneme_snapshot OBJECT
  BytesLayout.cpp
  ChunkedContents.cpp
  ChunkedLayouts.cpp
  ChunkReader.cpp
  ChunkTransfer.cpp
  ChunkWriter.cpp
  Compare.cpp
  DiffLayout.cpp
  DiffRanges.cpp
  Digest.cpp
  Fields.cpp
  OutputFile.cpp
  Packs.cpp
  Screen.cpp
  Snapshot.cpp
  SnapshotFormat.cpp
  SnapshotInput.cpp
  Threads.cpp)
target_include_directories(mneme_snapshot PUBLIC include)
# See Screen.hpp. Comparisons that may trap cannot be vectorised.
set_source_files_properties(Compare.cpp Screen.cpp PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;-fno-trapping-math")
install(DIRECTORY include/ DESTINATION include)
mneme_set_warnings(mneme_snapshot)
