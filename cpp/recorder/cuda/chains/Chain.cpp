#include "recorder/cuda/chains/Chain.hpp"

#include <algorithm>
#include <bit>

namespace mneme::recorder::cuda {

KeptWork::KeptWork(Process &process, const CudaLaunch &launch)
    : call_(launch.call()), attributes_(launch.attributes()) {
  Kernel &kernel = *launch.resolved().kernel;
  std::call_once(kernel.knowsParameters, [&] { kernel.parameters = launch.parameters(); });
  for (const Parameter &each : kernel.parameters)
    values.emplace_back(launch.argument(each)).resize(each.size);
  call_.parameters = call_.extra = nullptr;
  call_.attributes = attributes_;
  launch_.emplace(process, launch.context(), call_, launch.resolved());
}

std::vector<GlobalVariable> KeptWork::globals() const {
  return launch_ ? launch_->globals() : PlainWork::globals();
}

std::string KeptWork::contentsOf(const WatchedGlobal &global) const {
  return launch_ ? launch_->contentsOf(global) : PlainWork::contentsOf(global);
}

std::optional<TextureObject> KeptWork::textureWith(std::uint64_t handle) const {
  return launch_ ? launch_->textureWith(handle) : std::nullopt;
}

void KeptWork::submit(const Driver &driver, CUstream stream) {
  const auto [target, source, size, isFill] = transfer_;
  const auto pattern = static_cast<std::uint32_t>(source);
  if (launch_) {
    std::vector<void *> pointers(values.size());
    std::ranges::transform(values, pointers.begin(), [](std::string &each) { return each.data(); });
    launchWith(driver, call_.handle, call_.shape, stream, attributes_, pointers.data());
  } else if (!isFill) {
    MNEME_CUDA_CALL(driver, cuMemcpyAsync, target, source, size, stream);
  } else if (pattern == std::rotl(pattern, 8)) {
    MNEME_CUDA_CALL(driver, cuMemsetD8Async, target, pattern & 0xFF, size, stream);
  } else if (pattern == std::rotl(pattern, 16)) {
    MNEME_CUDA_CALL(driver, cuMemsetD16Async, target, pattern & 0xFFFF, size / 2, stream);
  } else {
    MNEME_CUDA_CALL(driver, cuMemsetD32Async, target, pattern, size / 4, stream);
  }
}

bool Chain::extend(const CudaLaunch &launch) {
  return match.extend(Step(*launch.resolved().kernel, launch), launch.grouping(),
                      [&]() -> const Launch & { return kept.emplace_back(*process_, launch); });
}

bool Chain::extend(const Transfer &transfer) {
  const PlainWork work = transfer.asWork();
  return match.extend(Step(transfer, work), {},
                      [&]() -> const Launch & { return kept.emplace_back(transfer); });
}

CudaLaunch Chain::asLaunch(CUstream stream) {
  const auto last = std::find_if(kept.rbegin(), kept.rend(),
                                 [](const KeptWork &each) { return each.launch() != nullptr; });
  plain_.stream = stream;
  return {*process_, last->launch()->context(), plain_, last->launch()->resolved()};
}

Replaced Chain::decide(LaunchReplacer &replacer, CUstream stream) {
  const Decision decision = match.decide();
  if (decision.chosen == nullptr)
    return {.decision = decision};
  return replacer.load(decision, asLaunch(stream), *match.arguments().launch);
}

} // namespace mneme::recorder::cuda
