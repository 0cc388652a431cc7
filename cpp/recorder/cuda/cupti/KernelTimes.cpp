#include "recorder/cuda/cupti/KernelTimes.hpp"

#include "snapshot/Threads.hpp"

#include <cstdlib>
#include <unistd.h>

namespace mneme::recorder::cuda {
namespace {

constexpr std::size_t BufferSize = std::size_t{1} << 20;
/// How often times are flushed. A process that ends abruptly loses no more than this.
constexpr std::chrono::milliseconds FlushPeriod{250};

/// CUPTI's callbacks take no argument of ours. It is never destroyed.
struct Collector {
  Recorder *recorder;
  decltype(&cuptiActivityGetNextRecord) nextRecord;
  decltype(&cuptiActivityGetNumDroppedRecords) droppedRecords;
  decltype(&cuptiActivityFlushAll) flushAll;
  /// A forked child has neither our thread nor CUPTI's.
  pid_t owner = ::getpid();
  std::mutex mutex{}; ///< Guards hasEnded, and is held during a flush.
  bool hasEnded = false;
} *collector = nullptr;

void CUPTIAPI lendBuffer(std::uint8_t **buffer, std::size_t *size, std::size_t *mostRecords) {
  *buffer = static_cast<std::uint8_t *>(std::malloc(BufferSize));
  *size = *buffer == nullptr ? 0 : BufferSize;
  *mostRecords = 0;
}

// Later versions of the record only add fields.
void count(const CUpti_ActivityKernel10 &kernel) {
  const auto dimensions = [](auto... extents) {
    return std::array{static_cast<std::uint32_t>(extents)...};
  };
  const bool timed = kernel.start != 0 && kernel.end > kernel.start;
  if (!timed)
    collector->recorder->report().problem(
        "some launches count as taking no time, so the kernels' times are too low; CUPTI loses "
        "them when a kernel faults, or still runs as the process ends");
  Survey &survey = collector->recorder->survey();
  survey.ran(kernel.name != nullptr ? kernel.name : "?",
             {.grid = dimensions(kernel.gridX, kernel.gridY, kernel.gridZ),
              .block = dimensions(kernel.blockX, kernel.blockY, kernel.blockZ),
              .sharedBytes = static_cast<std::uint32_t>(kernel.dynamicSharedMemory)},
             survey.ticketOf(kernel.correlationId),
             std::chrono::nanoseconds(timed ? kernel.end - kernel.start : 0));
}

void CUPTIAPI takeBuffer(CUcontext context, std::uint32_t stream, std::uint8_t *buffer,
                         std::size_t /*size*/, std::size_t used) {
  Report &report = collector->recorder->report();
  try {
    for (CUpti_Activity *record = nullptr;
         collector->nextRecord(buffer, used, &record) == CUPTI_SUCCESS;)
      if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
        count(*reinterpret_cast<const CUpti_ActivityKernel10 *>(record));
    collector->recorder->survey().save();
  } catch (const std::exception &error) {
    report.problem(error.what());
  }
  std::free(buffer);
  std::size_t dropped = 0;
  if (collector->droppedRecords(context, stream, &dropped) == CUPTI_SUCCESS && dropped != 0)
    report.problem("CUPTI lost some launches, so the survey's counts are too low");
}

void flushNowAndThen() {
  for (;;) {
    std::this_thread::sleep_for(FlushPeriod);
    const std::scoped_lock lock(collector->mutex);
    if (collector->hasEnded)
      return;
    collector->flushAll(0);
  }
}

void flushAtExit() {
  if (collector->owner != ::getpid())
    return;
  const std::scoped_lock lock(collector->mutex);
  collector->hasEnded = true;
  collector->flushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

} // namespace

void surveyKernelTimes(const Cupti &cupti, Recorder &recorder) {
  collector = new Collector{.recorder = &recorder,
                            .nextRecord = MNEME_CUPTI(cupti, cuptiActivityGetNextRecord),
                            .droppedRecords = MNEME_CUPTI(cupti, cuptiActivityGetNumDroppedRecords),
                            .flushAll = MNEME_CUPTI(cupti, cuptiActivityFlushAll)};
  MNEME_CUPTI_CALL(cupti, cuptiActivityRegisterCallbacks, lendBuffer, takeBuffer);
  MNEME_CUPTI_CALL(cupti, cuptiActivityEnable, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  if (std::atexit(flushAtExit) != 0)
    throw std::runtime_error("no exit handler can be registered");
  startDetached(flushNowAndThen);
}

} // namespace mneme::recorder::cuda
