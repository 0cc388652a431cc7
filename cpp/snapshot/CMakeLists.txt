add_library(mneme_snapshot OBJECT
  BytesLayout.cpp
  ChunkedLayouts.cpp
  DiffLayout.cpp
  DiffRanges.cpp
  Fields.cpp
  Flipped.cpp
  OutputFile.cpp
  ProcessName.cpp
  Snapshot.cpp
  SnapshotFormat.cpp
  SnapshotInput.cpp
  Threads.cpp
  Trimmed.cpp
  chunks/ChunkedContents.cpp
  chunks/ChunkReader.cpp
  chunks/ChunkTransfer.cpp
  chunks/ChunkWriter.cpp
  chunks/Digest.cpp
  chunks/Packs.cpp)
target_include_directories(mneme_snapshot PUBLIC include)
install(DIRECTORY include/ DESTINATION include)
mneme_set_warnings(mneme_snapshot)
mneme_compile_in_batches(mneme_snapshot 20)
