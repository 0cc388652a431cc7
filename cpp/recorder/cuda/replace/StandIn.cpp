#include "recorder/cuda/replace/StandIn.hpp"

#include "recorder/cuda/replace/StreamRouter.hpp"

#include <limits>

namespace mneme::recorder::cuda {
namespace {

/// The scratch of one launch. It is freed in the stream, behind the work that uses it.
class Scratch {
public:
  Scratch(const Driver &driver, LoadedCase &loaded, CUstream stream)
      : driver_(&driver), loaded_(&loaded), stream_(stream) {}
  Scratch(const Scratch &) = delete;
  Scratch &operator=(const Scratch &) = delete;
  ~Scratch() {
    for (const CUdeviceptr each : blocks_)
      driver_->cuMemFreeAsync(each, stream_);
  }

  std::uint64_t allocate(std::size_t size, bool isZeroed) {
    std::call_once(loaded_->hasPool, [this] { makePool(); });
    CUdeviceptr block = 0;
    MNEME_CUDA_CALL(*driver_, cuMemAllocFromPoolAsync, &block, std::max<std::size_t>(size, 1),
                    loaded_->pool, stream_);
    blocks_.push_back(block);
    if (isZeroed && size != 0)
      MNEME_CUDA_CALL(*driver_, cuMemsetD8Async, block, 0, size, stream_);
    return block;
  }

private:
  /// It keeps its memory between launches, and makes no stream wait for another.
  void makePool() const {
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    MNEME_CUDA_CALL(*driver_, cuCtxGetDevice, &properties.location.id);
    MNEME_CUDA_CALL(*driver_, cuMemPoolCreate, &loaded_->pool, &properties);
    cuuint64_t kept = std::numeric_limits<cuuint64_t>::max();
    int mayWait = 0;
    MNEME_CUDA_CALL(*driver_, cuMemPoolSetAttribute, loaded_->pool,
                    CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept);
    MNEME_CUDA_CALL(*driver_, cuMemPoolSetAttribute, loaded_->pool,
                    CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, &mayWait);
  }

  const Driver *driver_;
  LoadedCase *loaded_;
  CUstream stream_;
  std::vector<CUdeviceptr> blocks_;
};

std::vector<CUlaunchAttribute> attributesFor(const Case &verified, const CudaLaunch &original) {
  std::vector<CUlaunchAttribute> attributes = original.attributes();
  std::erase_if(attributes, [&](const CUlaunchAttribute &each) {
    return each.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION ||
           (verified.clusters != 0 && (each.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION ||
                                       each.id == CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION));
  });
  if (verified.clusters > 1) {
    CUlaunchAttribute &own = attributes.emplace_back();
    own.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    own.value.clusterDim = {.x = verified.clusters, .y = 1, .z = 1};
  }
  return attributes;
}

/// A launcher that keeps a workspace must not use it in two streams at once. So each of its calls
/// waits for the one before. \throws std::runtime_error
void callLauncher(Process &process, const Replaced &replaced, CUstream stream, void **arguments,
                  bool &hasQueued) {
  const Driver &driver = process.driver;
  LoadedCase &loaded = *replaced.loaded;
  const auto noCaptureBegins = process.device.streamCaptures.holdOffNew();
  if (process.device.streamCaptures.areSeen())
    throw std::runtime_error("the program was capturing a graph, which a launcher could spoil");
  const std::scoped_lock turn(loaded.launcher->turn);
  if (loaded.lastCall != nullptr)
    MNEME_CUDA_CALL(driver, cuStreamWaitEvent, stream, loaded.lastCall, 0);
  else if (replaced.decision.chosen->hasState)
    MNEME_CUDA_CALL(driver, cuEventCreate, &loaded.lastCall, CU_EVENT_DISABLE_TIMING);
  CUcontext current = nullptr;
  MNEME_CUDA_CALL(driver, cuCtxGetCurrent, &current);
  std::string why;
  {
    StreamRouter router(driver, stream, *loaded.launcher);
    if (const auto failure = loaded.launcher->call(arguments, stream))
      why = "the launcher " + failure->deed;
    else if (!router.failure().empty())
      why = "in the launcher, " + router.failure();
    hasQueued = router.hasQueued();
  }
  KernelResolver::beginCall(); // What it has loaded is none of the application's modules.
  MNEME_CUDA_CALL(driver, cuCtxSetCurrent, current);
  if (loaded.lastCall != nullptr)
    MNEME_CUDA_CALL(driver, cuEventRecord, loaded.lastCall, stream);
  if (!why.empty())
    throw std::runtime_error(why);
}

} // namespace

Ending standIn(Process &process, const Replaced &replaced, const CudaLaunch &original,
               const OriginalArguments &given) noexcept {
  bool hasQueued = false;
  try {
    const Case &verified = *replaced.decision.chosen;
    const RelaxedCaptureMode relaxed(process.driver);
    CUstream stream = original.call().stream != nullptr ? original.call().stream : CU_STREAM_LEGACY;
    Scratch scratch(process.driver, *replaced.loaded, stream);
    Arguments arguments;
    arguments.arrange(verified.operands, given, replaced.loaded->addresses,
                      std::bind_front(&Scratch::allocate, &scratch));
    if (verified.isLauncher) {
      callLauncher(process, replaced, stream, arguments.pointers(), hasQueued);
    } else {
      std::vector<CUlaunchAttribute> attributes = attributesFor(verified, original);
      launchWith(process.driver, replaced.loaded->function, verified.shapeFor(given), stream,
                 attributes, arguments.pointers());
    }
    return Ending::Done;
  } catch (const std::exception &error) {
    return process.recorder->replacements().failed(*replaced.decision.replacement, error.what(),
                                                   hasQueued);
  }
}

} // namespace mneme::recorder::cuda
