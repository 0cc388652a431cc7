#pragma once

#include "recorder/cuda/Process.hpp"
#include "recorder/sequence/Sequences.hpp"

#include <span>

namespace mneme::recorder::cuda {

/// The parameters of any of the driver's launch calls.
struct LaunchCall {
  CUfunction handle = nullptr; ///< Usually a CUkernel.
  LaunchShape shape{};
  CUstream stream = nullptr;
  void **parameters = nullptr;
  void **extra = nullptr;
  std::span<const CUlaunchAttribute> attributes;
  bool cooperative = false;
  /// If the launch is a graph's node, that node, which holds the launch's attributes.
  CUgraphNode node = nullptr;
  /// The context that the node runs in, whichever stream its graph is launched into.
  CUcontext nodeContext = nullptr;

  /// Takes the shape from any of the driver's structures that hold a grid, a block and shared
  /// bytes.
  template <class Dimensions>
  static LaunchCall shapedLike(const Dimensions &from, CUstream stream) {
    LaunchCall call;
    call.shape = {.grid = {from.gridDimX, from.gridDimY, from.gridDimZ},
                  .block = {from.blockDimX, from.blockDimY, from.blockDimZ},
                  .sharedBytes = from.sharedMemBytes};
    call.stream = stream;
    return call;
  }

  static LaunchCall ofNode(const CUDA_KERNEL_NODE_PARAMS_v3 &kernel, CUgraphNode node,
                           CUstream stream) {
    LaunchCall call = shapedLike(kernel, stream);
    call.handle = kernel.func != nullptr ? kernel.func : reinterpret_cast<CUfunction>(kernel.kern);
    call.parameters = kernel.kernelParams;
    call.extra = kernel.extra;
    call.node = node;
    call.nodeContext = kernel.ctx;
    return call;
  }
};

/// Whether the node may start before the kernel that it depends on has ended.
bool overlapsProducer(const Driver &driver, CUgraphNode node);

/// Returns the stream's own context, which is `context` or a green context within it.
/// \throws std::runtime_error for a stream of another context, whose errors a capture would miss.
CUcontext expectStreamIn(CUcontext context, const Process &process, CUstream stream);

/// \throws std::runtime_error
std::vector<Parameter> parametersOf(const Driver &driver, CUfunction function);

/// \throws std::runtime_error
void launchWith(const Driver &driver, CUfunction function, const LaunchShape &shape,
                CUstream stream, std::span<CUlaunchAttribute> attributes, void **arguments);

/// Whether a launch with it records an event.
bool recordsEvent(const CUlaunchAttribute &attribute);

/// Tells streams apart. The default ones have no handles of their own.
const void *identityOf(CUstream stream);

/// For work that the calling thread submits to that stream.
StepSite siteOfStep(Process &process, CUstream stream);

/// Reads a launch's details from the driver. It lives within one callback, as do its arguments.
class CudaLaunch final : public Launch {
public:
  CudaLaunch(Process &process, CUcontext context, const LaunchCall &call, ResolvedKernel resolved,
             const void *runtimeFunction = nullptr)
      : process_(&process), driver_(&process.driver), context_(context), call_(&call),
        resolved_(resolved), runtimeFunction_(runtimeFunction) {}

  [[nodiscard]] const LaunchCall &call() const { return *call_; }
  [[nodiscard]] CUcontext context() const { return context_; }
  [[nodiscard]] const ResolvedKernel &resolved() const { return resolved_; }
  /// For a kernel whose replacement has been chosen.
  [[nodiscard]] OriginalArguments asOriginal() const {
    return resolved_.kernel->candidates->argumentsOf(*this);
  }
  [[nodiscard]] Grouping grouping() const;
  /// Those with which cuLaunchKernelEx would make the same launch.
  [[nodiscard]] std::vector<CUlaunchAttribute> attributes() const;

  [[nodiscard]] LaunchShape shape() const override { return call_->shape; }
  [[nodiscard]] bool isKernelOf(const runtime::Scope &scope) const override;
  [[nodiscard]] std::vector<Parameter> parameters() const override;
  [[nodiscard]] std::string_view argument(const Parameter &parameter) const override;
  [[nodiscard]] std::vector<GlobalVariable> globals() const override;
  [[nodiscard]] std::string contentsOf(const WatchedGlobal &global) const override;
  [[nodiscard]] UsableTextures textures() const override;
  [[nodiscard]] std::optional<TextureObject> textureWith(std::uint64_t handle) const override;
  [[nodiscard]] Hazards hazards(const Findings &findings) const override;
  [[nodiscard]] std::shared_ptr<const PortableCode> portableCode() const override;
  [[nodiscard]] Json details() const override;

private:
  Process *process_;
  const Driver *driver_;
  CUcontext context_;
  const LaunchCall *call_;
  ResolvedKernel resolved_;
  const void *runtimeFunction_;
};

} // namespace mneme::recorder::cuda
