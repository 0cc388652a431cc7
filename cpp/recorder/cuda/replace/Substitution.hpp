#pragma once

#include "recorder/cuda/replace/CodeLoader.hpp"

namespace mneme::recorder::cuda {

/// What the driver is given in place of one launch. It must live until the driver has read it.
class Substitution {
public:
  /// \throws std::exception
  Substitution(const Case &verified, const LoadedCase &loaded, const CudaLaunch &original,
               const OriginalArguments &given)
      : function_(loaded.function != nullptr ? loaded.function : original.call().handle),
        parameters_(original.call().parameters) {
    shape_ = verified.shapeFor(given);
    // One buffer with all arguments has the original's layout, which need not be the replacement's.
    if (verified.keepsArguments && parameters_ != nullptr)
      return;
    arguments_.arrange(verified.operands, given, loaded.addresses);
    parameters_ = arguments_.pointers();
  }
  /// A launch of so many blocks of one thread.
  Substitution(CUfunction function, void **parameters, std::uint32_t blocks)
      : function_(function), shape_{.grid = {blocks, 1, 1}, .block = {1, 1, 1}, .sharedBytes = 0},
        parameters_(parameters) {}

  /// Takes the parameters of any of the driver's launch calls, as a callback gets them.
  template <class Call> void applyToCall(Call &call) {
    call.f = function_;
    setArguments(call);
    if constexpr (requires { call.config; })
      call.config = &ownConfig(*call.config);
    else
      setShape(call);
  }

  void applyToNode(CUDA_KERNEL_NODE_PARAMS_v3 &node) {
    if (function_ != reinterpret_cast<CUfunction>(node.kern)) {
      node.func = function_;
      node.kern = nullptr;
    }
    setArguments(node);
    setShape(node);
  }

private:
  template <class Call> void setArguments(Call &call) const {
    call.kernelParams = parameters_;
    if constexpr (requires { call.extra; })
      call.extra = nullptr;
  }

  template <class Dimensions> void setShape(Dimensions &to) const {
    std::tie(to.gridDimX, to.gridDimY, to.gridDimZ) = std::tuple_cat(shape_.grid);
    std::tie(to.blockDimX, to.blockDimY, to.blockDimZ) = std::tuple_cat(shape_.block);
    to.sharedMemBytes = shape_.sharedBytes;
  }

  /// The program's own structure must not change. Replay ran no producer beside the replacement,
  /// so here it does not overlap one either.
  const CUlaunchConfig &ownConfig(const CUlaunchConfig &programs) {
    config_ = programs;
    setShape(config_);
    for (const CUlaunchAttribute &each :
         std::span(programs.attrs, programs.attrs != nullptr ? programs.numAttrs : 0))
      if (each.id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        attributes_.push_back(each);
    config_.attrs = attributes_.data();
    config_.numAttrs = static_cast<unsigned>(attributes_.size());
    return config_;
  }

  CUfunction function_;
  LaunchShape shape_{};
  void **parameters_;
  Arguments arguments_;
  CUlaunchConfig config_{};
  std::vector<CUlaunchAttribute> attributes_;
};

} // namespace mneme::recorder::cuda
