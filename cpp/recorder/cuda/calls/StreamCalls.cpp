// Driver calls that make streams and green contexts, capture streams, or wait for them.
#include "recorder/cuda/calls/DriverCallRows.hpp"

namespace mneme::recorder::cuda {
namespace {

// Every call on a stream has the stream, or the place for a new one, as its first parameter.

StreamCaptures &capturesOf(const Site &site) { return site.process->device.streamCaptures; }

void created(const Site &site) { capturesOf(site).streamCreated(*site.parameters<CUstream *>()); }
void destroyingStream(const Site &site) {
  capturesOf(site).streamDestroyed(site.parameters<CUstream>());
}
void beginningCapture(const Site &site) { capturesOf(site).beginning(); }
template <bool HasSucceeded> void beganCapture(const Site &site) {
  capturesOf(site).began(HasSucceeded);
}

bool streamIsCapturing(const Site &site) {
  return site.process->isCapturing(site.streamOf(site.parameters<CUstream>()));
}

void endingCapture(const Site &site) { threadState().wasCapturing = streamIsCapturing(site); }

/// Some failed calls end the stream's capture too.
void endedCapture(const Site &site) {
  if (threadState().wasCapturing && !streamIsCapturing(site))
    capturesOf(site).ended();
}

void createdGreenContext(const Site &site) {
  const auto &from = site.parameters<cuGreenCtxCreate_params>();
  CudaDevice &device = site.process->device;
  device.contextCreated(device.greenContexts.created(*from.phCtx, from.dev));
}

void destroyingGreenContext(const Site &site) {
  CudaDevice &device = site.process->device;
  if (CUgreenCtx green = site.parameters<cuGreenCtxDestroy_params>().hCtx)
    threadState().endingContext = device.greenContexts.destroying(green);
}

void destroyedGreenContext(const Site &site) {
  site.process->device.contextDestroyed(threadState().endingContext);
}

// clang-format off
constexpr auto StreamRows = std::to_array<DriverCall>({
  MNEME_ROW(cuStreamCreate, Ungated, nullptr, created)
  MNEME_ROW(cuStreamCreateWithPriority, Ungated, nullptr, created)
  MNEME_ROW(cuGreenCtxStreamCreate, Ungated, nullptr, created)
  MNEME_ROW(cuStreamDestroy, Gated, destroyingStream)
  MNEME_ROW(cuStreamDestroy_v2, Gated, destroyingStream)
  MNEME_ROW(cuGreenCtxCreate, Ungated, nullptr, createdGreenContext)
  MNEME_ROW(cuGreenCtxDestroy, Gated, destroyingGreenContext, destroyedGreenContext)

  MNEME_PTSZ(cuStreamBeginCapture, Gated, nullptr, beganCapture<true>, beganCapture<false>, nullptr,
             beginningCapture)
  MNEME_PTSZ(cuStreamBeginCapture_v2, Gated, nullptr, beganCapture<true>, beganCapture<false>, nullptr,
             beginningCapture)
  MNEME_PTSZ(cuStreamBeginCaptureToGraph, Gated, nullptr, beganCapture<true>, beganCapture<false>, nullptr,
             beginningCapture)
  MNEME_PTSZ(cuStreamEndCapture, Ungated, endingCapture, endedCapture, endedCapture)

  // The adapter looks at the result of every call, and it is mostly these that show a fault.
  MNEME_ROW(cuCtxSynchronize, Ungated) MNEME_ROW(cuCtxSynchronize_v2, Ungated)
  MNEME_PTSZ(cuStreamSynchronize, Ungated) MNEME_PTSZ(cuStreamQuery, Ungated)
  MNEME_ROW(cuEventSynchronize, Ungated) MNEME_ROW(cuEventQuery, Ungated)
});
// clang-format on

} // namespace

std::span<const DriverCall> streamCalls() { return StreamRows; }

} // namespace mneme::recorder::cuda
