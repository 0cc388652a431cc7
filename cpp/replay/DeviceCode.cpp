#include "replay/DeviceCode.hpp"

#include "binary/Embed.hpp"

MNEME_EMBED(mnemeReplayKernels, MNEME_FATBIN)
MNEME_EMBED(mnemeTracePatches, MNEME_PATCHES)

namespace mneme::replay {

std::string_view replayKernelsCode() { return {mnemeReplayKernelsBegin, mnemeReplayKernelsEnd}; }
std::string_view tracePatchesCode() { return {mnemeTracePatchesBegin, mnemeTracePatchesEnd}; }

} // namespace mneme::replay
