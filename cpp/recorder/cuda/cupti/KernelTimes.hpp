#pragma once

#include "recorder/Recorder.hpp"
#include "recorder/cuda/cupti/Cupti.hpp"

namespace mneme::recorder::cuda {

/// Feeds the recorder's survey from CUPTI's activity records, until the process ends. Those hold
/// the GPU's own times, cover the nodes of graphs, and make no launch wait. Call it once.
/// \throws std::runtime_error
void surveyKernelTimes(const Cupti &cupti, Recorder &recorder);

} // namespace mneme::recorder::cuda
