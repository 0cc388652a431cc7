// Driver calls that load code, show which module some code became, or configure a kernel.
#include "recorder/cuda/calls/DriverCallRows.hpp"

namespace mneme::recorder::cuda {
namespace {

Ptx ptxInFile(const char *path) { return ptxIn(SnapshotInput::open(path).rest()); }

template <class Parameters> void loadedModule(const Site &site) {
  const auto &from = site.parameters<Parameters>();
  KernelResolver &kernels = site.process->kernels;
  kernels.attributeLoadTo(*from.module);
  if constexpr (requires { from.fname; })
    kernels.ptx.loaded(*from.module, ptxInFile(from.fname));
  else if constexpr (requires { from.fatCubin; })
    kernels.ptx.loaded(*from.module, ptxIn(imageAt(from.fatCubin)));
  else
    kernels.ptx.loaded(*from.module, ptxIn(imageAt(from.image)));
}

void loadedLibrary(const Site &site) {
  const auto &from = site.parameters<cuLibraryLoadData_params>();
  site.process->kernels.ptx.loaded(*from.library, ptxIn(imageAt(from.code)));
}

void loadedLibraryFromFile(const Site &site) {
  const auto &from = site.parameters<cuLibraryLoadFromFile_params>();
  site.process->kernels.ptx.loaded(*from.library, ptxInFile(from.fileName));
}

void gotModule(const Site &site) {
  const auto &from = site.parameters<cuLibraryGetModule_params>();
  site.process->kernels.attributeLoadTo(*from.pMod);
  site.process->kernels.ptx.belongsTo(*from.pMod, from.library);
}

void gotKernel(const Site &site) {
  const auto &from = site.parameters<cuLibraryGetKernel_params>();
  site.process->kernels.ptx.belongsTo(*from.pKernel, from.library);
  KernelResolver::lookedUp(*from.pKernel);
}

void gotKernels(const Site &site) {
  const auto &from = site.parameters<cuLibraryEnumerateKernels_params>();
  for (CUkernel kernel : std::span(from.kernels, from.numKernels))
    site.process->kernels.ptx.belongsTo(kernel, from.lib);
}

void gotFunction(const Site &site) {
  site.process->kernels.attributeLoadTo(
      reinterpret_cast<CUfunction>(site.parameters<cuKernelGetFunction_params>().kernel));
}

template <class Parameters> void setCacheConfig(const Site &site) {
  const auto &from = site.parameters<Parameters>();
  Process &process = *site.process;
  CUfunction handle = nullptr;
  if constexpr (requires { from.kernel; })
    handle = reinterpret_cast<CUfunction>(from.kernel);
  else
    handle = from.hfunc;
  const char *name = symbolOf(process.driver, handle);
  const std::scoped_lock lock(process.mutex);
  if (name != nullptr)
    process.cacheConfigs[name] = from.config;
  ++process.cacheChanges;
}

// clang-format off
constexpr auto ModuleRows = std::to_array<DriverCall>({
  MNEME_ROW(cuModuleLoad, Ungated, nullptr, loadedModule<cuModuleLoad_params>)
  MNEME_ROW(cuModuleLoadData, Ungated, nullptr, loadedModule<cuModuleLoadData_params>)
  MNEME_ROW(cuModuleLoadDataEx, Ungated, nullptr, loadedModule<cuModuleLoadDataEx_params>)
  MNEME_ROW(cuModuleLoadFatBinary, Ungated, nullptr, loadedModule<cuModuleLoadFatBinary_params>)
  MNEME_ROW(cuLibraryLoadData, Ungated, nullptr, loadedLibrary)
  MNEME_ROW(cuLibraryLoadFromFile, Ungated, nullptr, loadedLibraryFromFile)
  MNEME_ROW(cuLibraryGetModule, Ungated, nullptr, gotModule)
  MNEME_ROW(cuLibraryGetKernel, Ungated, nullptr, gotKernel)
  MNEME_ROW(cuLibraryEnumerateKernels, Ungated, nullptr, gotKernels)
  MNEME_ROW(cuKernelGetFunction, Ungated, nullptr, gotFunction)
  MNEME_ROW(cuFuncSetCacheConfig, Ungated, nullptr, setCacheConfig<cuFuncSetCacheConfig_params>)
  MNEME_ROW(cuKernelSetCacheConfig, Ungated, nullptr, setCacheConfig<cuKernelSetCacheConfig_params>)
});
// clang-format on

} // namespace

std::span<const DriverCall> moduleCalls() { return ModuleRows; }

} // namespace mneme::recorder::cuda
