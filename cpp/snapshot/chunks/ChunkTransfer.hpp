/// \file
/// Copies chunks between stores, and frees those that nothing needs. An interruption at any point
/// loses no chunk. The directories are those of the records. All throw std::exception.
#pragma once

#include "snapshot/chunks/Chunk.hpp"

#include <filesystem>
#include <functional>
#include <set>

namespace mneme {

/// It is called with the bytes that are done and the total. It may throw, to stop the work.
using Progress = std::function<void(std::uint64_t done, std::uint64_t total)>;

/// The stored chunks that a snapshot of any layout names itself: a diff's base names the others.
/// \throws SnapshotError
ChunkSet chunksOf(const std::string &snapshotPath);
std::uint64_t bytesIn(const ChunkSet &chunks);

/// Afterwards the destination holds the chunks, intact and on the disk. The caller keeps
/// collection out of both stores.
void copyChunks(const ChunkSet &chunks, const std::filesystem::path &source,
                const std::filesystem::path &destination, const Progress &progress);

/// Frees every other chunk of the packs with these names, except where those chunks are at most
/// `toleratedWaste` of a pack's size. No writer may use those packs meanwhile.
/// \throws SnapshotError, before anything is freed, if a needed chunk is missing.
void collectChunks(const ChunkSet &needed, const std::filesystem::path &directory,
                   const std::set<std::string> &packs, double toleratedWaste,
                   const Progress &progress);

void syncChunks(const std::filesystem::path &directory);

} // namespace mneme
