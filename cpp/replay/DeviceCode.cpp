#include "replay/DeviceCode.hpp"

#include "binary/Embed.hpp"

MNEME_EMBED(mnemeReplayKernels, MNEME_FATBIN)

namespace mneme::replay {

std::string_view replayKernelsCode() { return {mnemeReplayKernelsBegin, mnemeReplayKernelsEnd}; }

} // namespace mneme::replay
