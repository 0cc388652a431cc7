#include "recorder/cuda/replace/CodeLoader.hpp"

#include <algorithm>
#include <utility>

namespace mneme::recorder::cuda {
namespace {

/// What this thread has loaded lately, which spares most launches a lock and the driver's calls.
struct RecentCase {
  const Case *verified;
  CUfunction original;
  std::uint64_t epoch;
  LoadedCase *loaded;
};
thread_local std::array<RecentCase, 31> recentCases{};

/// The settings that a program may have given its own kernel, and that replay gave the variant.
/// A replacement with clusters of its own takes only the first two.
constexpr std::array InheritedAttributes{CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                         CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                                         CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
                                         CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
                                         CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
                                         CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE};

int attributeOf(const Driver &driver, CUfunction function, CUfunction_attribute attribute) {
  int value = 0;
  return driver.cuFuncGetAttribute(&value, attribute, function) == CUDA_SUCCESS ? value : 0;
}

std::int64_t productOf(const std::array<std::uint32_t, 3> &sizes) {
  return std::int64_t{sizes[0]} * sizes[1] * sizes[2];
}

std::string patchedImage(const Case &verified, std::span<const std::uint64_t> addresses) {
  std::string image(SnapshotInput::open(verified.file).rest());
  for (std::size_t at = 0; at < addresses.size(); ++at)
    for (const SharedVariable::Patch &patch : verified.variables[at].patches) {
      const std::uint64_t value = (addresses[at] + patch.addend) >> (8 * patch.first);
      image.replace(patch.position, patch.size, reinterpret_cast<const char *>(&value), patch.size);
    }
  return image;
}

} // namespace

LoadedCase &CodeLoader::load(const Decision &decision, const CudaLaunch &original,
                             const Launch &owner) {
  CUfunction function = original.resolved().function;
  const std::uint64_t epoch = process_->kernels.epoch();
  RecentCase &recent =
      recentCases.at(reinterpret_cast<std::uintptr_t>(decision.chosen) % recentCases.size());
  if (recent.verified != decision.chosen || recent.original != function || recent.epoch != epoch)
    recent = {.verified = decision.chosen,
              .original = function,
              .epoch = epoch,
              .loaded = &lookUp(decision, original, owner)};
  LoadedCase &loaded = *recent.loaded;
  if (const std::uint64_t changes = process_->cacheChanges;
      loaded.function != nullptr && loaded.cacheChanges != changes) {
    const RelaxedCaptureMode relaxed(process_->driver);
    MNEME_CUDA_CALL(process_->driver, cuFuncSetCacheConfig, loaded.function,
                    process_->cacheConfigOf(original.resolved().kernel->identity.name));
    loaded.cacheChanges = changes;
  }
  return loaded;
}

LoadedCase &CodeLoader::lookUp(const Decision &decision, const CudaLaunch &original,
                               const Launch &owner) {
  const RelaxedCaptureMode relaxed(process_->driver);
  const Case &verified = *decision.chosen;
  // A module that is loaded again has its variables elsewhere, and so gets its own copy of the
  // code.
  std::vector<std::uint64_t> addresses;
  const auto globals = verified.variables.empty() ? std::vector<GlobalVariable>() : owner.globals();
  addresses.reserve(verified.variables.size());
  for (const SharedVariable &variable : verified.variables)
    addresses.push_back(addressIn(globals, variable));
  const Key key{original.context(), &verified, addresses};

  std::unique_lock lock(mutex_);
  if (const auto known = loaded_.find(key); known != loaded_.end())
    return *known->second;
  LoadedCase &loaded = storage_.emplace_back();
  lock.unlock();
  loaded.addresses = std::move(addresses);
  try {
    CUfunction function = original.resolved().function;
    if (verified.isLauncher)
      loaded.launcher = new WatchedLauncher(verified, process_->recorder->config());
    else if (!verified.file.empty())
      loadModule(verified, function, loaded);
    if (!verified.isLauncher)
      expectLaunchable(verified, verified.file.empty() ? function : loaded.function);
  } catch (const std::exception &error) {
    loaded.failures =
        &process_->recorder->replacements().cannotLoad(*decision.replacement, error.what());
  }
  KernelResolver::beginCall(); // What was loaded here is none of the application's modules.
  lock.lock();
  return *loaded_.try_emplace(key, &loaded).first->second;
}

void CodeLoader::loadModule(const Case &verified, CUfunction original, LoadedCase &loaded) const {
  const Driver &driver = process_->driver;
  CUmodule module = nullptr;
  KernelResolver::beginCall();
  MNEME_CUDA_CALL(driver, cuModuleLoadData, &module,
                  patchedImage(verified, loaded.addresses).data());
  const CUresult found =
      driver.cuModuleGetFunction(&loaded.function, module, verified.symbol.c_str());
  // Otherwise it might be taken for the original, whose name it mostly has.
  process_->kernels.attributeLoadTo(module);
  driver.check(found, "cuModuleGetFunction");

  for (std::size_t at = 0; at < verified.variables.size(); ++at) {
    const SharedVariable &variable = verified.variables[at];
    if (variable.copy.empty())
      continue;
    LoadedCase::Copy &copy = loaded.constants.emplace_back();
    copy.programs = loaded.addresses[at];
    MNEME_CUDA_CALL(driver, cuModuleGetGlobal, &copy.own, &copy.size, module,
                    variable.copy.c_str());
    if (copy.size != variable.size)
      throw std::runtime_error("its " + variable.copy + " has another size than the program's");
  }
  // The driver refuses those that the replacement's source fixes, which then stay.
  for (const CUfunction_attribute attribute :
       std::span(InheritedAttributes)
           .first(verified.clusters != 0 ? 2 : InheritedAttributes.size()))
    if (const int value = attributeOf(driver, original, attribute);
        value != attributeOf(driver, loaded.function, attribute))
      driver.cuFuncSetAttribute(loaded.function, attribute, value);
  constexpr CUfunction_attribute MostShared = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  if (const auto shared = static_cast<int>(verified.shape.sharedBytes);
      shared > attributeOf(driver, loaded.function, MostShared))
    MNEME_CUDA_CALL(driver, cuFuncSetAttribute, loaded.function, MostShared, shared);
  if (!std::ranges::equal(parametersOf(driver, loaded.function), verified.operands, {},
                          &Parameter::size, Case::sizeOf))
    throw std::runtime_error("its parameters are not those that it was verified with");
}

// If the driver refused the replacement's launch, the program would see an error.
void CodeLoader::expectLaunchable(const Case &verified, CUfunction function) const {
  const Driver &driver = process_->driver;
  const auto &[grid, block, shared] = verified.shape;
  int blocksEach = 0;
  if (productOf(block) <= attributeOf(driver, function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) &&
      std::cmp_less_equal(
          shared, attributeOf(driver, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)))
    MNEME_CUDA_CALL(driver, cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocksEach, function,
                    static_cast<int>(productOf(block)), shared);
  if (blocksEach == 0)
    throw std::runtime_error(
        "its block or its shared memory is too large for this kernel on this GPU");
  if (!verified.grouping.cooperative)
    return;
  CUdevice device = 0;
  int multiprocessors = 0;
  MNEME_CUDA_CALL(driver, cuCtxGetDevice, &device);
  MNEME_CUDA_CALL(driver, cuDeviceGetAttribute, &multiprocessors,
                  CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
  if (productOf(grid) > std::int64_t{blocksEach} * multiprocessors ||
      process_->device.greenContexts.exist())
    throw std::runtime_error("its cooperative grid may not fit on this GPU");
}

void CodeLoader::contextDestroyed(CUcontext context) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(loaded_,
                [&](const auto &entry) { return std::get<CUcontext>(entry.first) == context; });
}

} // namespace mneme::recorder::cuda
