/// \file
/// META, GLOBAL and BLOB: the fields that (Bytes,0) and (Diff,1) share.
#pragma once

#include "mneme/MnemeSnapshotStream.hpp"

namespace mneme::detail {

/// Encoded sizes, without the name or the tag.
constexpr std::uint64_t WordSize = 8;
constexpr std::uint64_t MetadataFieldSize = 19;
constexpr std::uint64_t GlobalFieldSize = 24;
constexpr std::uint64_t BlobFieldSize = 24;

/// How much of a buffer the writers hold in memory at once.
constexpr std::uint64_t BlockSize = std::uint64_t{4} << 20;

/// An entry whose contents are still to be read, and their size.
template <class Entry> struct Declared {
  Entry entry;
  std::uint64_t size;
};

Metadata takeMetadata(SnapshotInput &input);
Declared<Global> takeGlobalField(SnapshotInput &input);
Declared<Blob> takeBlobField(SnapshotInput &input);

void appendMetadata(const Metadata &metadata, OutputFile &output);
void appendGlobalField(const Global &global, OutputFile &output);
void appendBlobField(const Blob &blob, OutputFile &output);
/// A length, then the bytes.
void appendString(std::string_view text, OutputFile &output);

/// Establishes Snapshot's invariants, or fails.
void sortAndCheckEntries(Snapshot &snapshot, const SnapshotInput &input);

} // namespace mneme::detail
