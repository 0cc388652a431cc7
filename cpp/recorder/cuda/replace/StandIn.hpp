#pragma once

#include "recorder/cuda/replace/LaunchReplacer.hpp"

namespace mneme::recorder::cuda {

/// Queues a replacement in the stream of a launch that is then not made: a launcher, a kernel
/// that needs scratch or other clusters, or that of a chain. A failure is reported and counted.
Ending standIn(Process &process, const Replaced &replaced, const CudaLaunch &original,
               const OriginalArguments &given) noexcept;

} // namespace mneme::recorder::cuda
