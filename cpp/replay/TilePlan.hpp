/// \file
/// A list of copies or comparisons, cut into tiles, which replay hands to a device as one job.
#pragma once

#include "compare/Screen.hpp"

#include <span>

namespace mneme::replay {

struct TileTask {
  /// What is copied, or expected.
  std::uint64_t source = 0;
  std::uint64_t target = 0;
  std::uint64_t size = 0;
  /// The number of its first tile, among those of all tasks.
  std::uint64_t firstTile = 0;
  /// The source is one tile, which stands for each.
  bool repeats = false;
  screen::ElementRule rule;
};

inline std::uint64_t tilesIn(std::span<const TileTask> tasks) {
  return tasks.empty() ? 0 : tasks.back().firstTile + screen::tilesIn(tasks.back().size);
}

struct Tile {
  const char *source;
  char *target;
  std::uint64_t size;
  screen::ElementRule rule;
};

/// \param count Of the tasks, none of which is empty.
MNEME_SHARED Tile tileAt(const TileTask *tasks, std::uint64_t count, std::uint64_t number) {
  std::uint64_t owner = 0;
  for (std::uint64_t end = count; owner + 1 < end;) {
    const std::uint64_t middle = (owner + end) / 2;
    if (tasks[middle].firstTile <= number)
      owner = middle;
    else
      end = middle;
  }
  const TileTask &task = tasks[owner];
  const std::uint64_t offset = (number - task.firstTile) * screen::TileSize;
  const std::uint64_t rest = task.size - offset;
  return {.source = reinterpret_cast<const char *>(task.source + (task.repeats ? 0 : offset)),
          .target = reinterpret_cast<char *>(task.target + offset),
          .size = rest < screen::TileSize ? rest : screen::TileSize,
          .rule = task.rule};
}

} // namespace mneme::replay
