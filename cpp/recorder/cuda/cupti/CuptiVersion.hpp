#pragma once

#include "recorder/cuda/Driver.hpp"

namespace mneme::recorder::cuda {

/// Which CUPTI the process has. It need not suit the driver or the GPU, since a program such as
/// PyTorch loads its own, and a process can have only one.
struct CuptiVersion {
  /// Of the CUDA release that it came with, such as 12040.
  int release = CUDA_VERSION;
  bool isProgramsOwn = false;

  /// \param number What cuptiGetVersion gives.
  static int releaseOf(std::uint32_t number);
  /// A message that says that this CUPTI has the `shortcoming`, and what to do about it.
  [[nodiscard]] std::string complain(const std::string &shortcoming) const;
  /// \throws std::runtime_error if it does not support one of the process's GPUs.
  void expectSupportFor(const Driver &driver) const;
};

} // namespace mneme::recorder::cuda
