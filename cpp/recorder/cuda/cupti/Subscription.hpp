#pragma once

namespace mneme::recorder {
class Recorder;
}

namespace mneme::recorder::cuda {

/// Loads the driver and CUPTI, and watches this process's CUDA calls from now on. A failure goes
/// to the recorder's report.
void subscribe(Recorder &recorder);

} // namespace mneme::recorder::cuda
