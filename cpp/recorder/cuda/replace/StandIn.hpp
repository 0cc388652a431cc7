#pragma once

#include "recorder/cuda/replace/LaunchReplacer.hpp"

namespace mneme::recorder::cuda {

/// Queues a replacement in the stream of a launch that is then not made: a launcher, or a kernel
/// that needs scratch or other clusters. A failure is reported and counted.
Ending standIn(Process &process, const Replaced &replaced, const CudaLaunch &original) noexcept;

} // namespace mneme::recorder::cuda
