/// \file
/// RANGES: the bytes in which one buffer differs from its base.
#pragma once

#include "mneme/MnemeSnapshotStream.hpp"

namespace mneme::detail {

/// Returns `base` as the ranges change it. Neither is copied.
ContentsPtr takeRanges(SnapshotInput &input, ContentsPtr base);

/// Both must have the same size. Ranges are joined across gaps that cost no more than a range's
/// header, so the result exceeds the data by at most one header for each block.
void appendRanges(const Contents &changed, const Contents &base, OutputFile &output);

} // namespace mneme::detail
