#include "recorder/cuda/Driver.hpp"

#include <dlfcn.h>

namespace mneme::recorder::cuda {

void *findFunction(void *library, const char *name, const char *remedy) {
  void *function = ::dlsym(library, name);
  if (function == nullptr)
    throw std::runtime_error(std::string(name) + " is missing; " + remedy);
  return function;
}

namespace {

constexpr int OldestDriver = 12040;
constexpr const char *InstallDriver = "install one for CUDA 12.4 or later, version 550 or later";

void *openDriver() {
  void *library = ::dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr)
    throw std::runtime_error(std::string("the NVIDIA driver cannot be loaded: ") + ::dlerror() +
                             "; " + InstallDriver);
  return library;
}

} // namespace

std::string versionText(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

Driver Driver::load() {
  void *library = openDriver();
  Driver driver;
  const auto getVersion = reinterpret_cast<decltype(&::cuDriverGetVersion)>(
      findFunction(library, "cuDriverGetVersion", InstallDriver));
  if (getVersion(&driver.version) != CUDA_SUCCESS)
    throw std::runtime_error(std::string("the NVIDIA driver has no version; ") + InstallDriver);
  if (driver.version < OldestDriver)
    throw std::runtime_error("the NVIDIA driver is for CUDA " + versionText(driver.version) +
                             ", which is too old; " + InstallDriver);

  const auto getAddress = reinterpret_cast<decltype(&::cuGetProcAddress)>(
      findFunction(library, "cuGetProcAddress_v2", InstallDriver));
  const auto optional = [&](auto &member, const char *name, int since,
                            cuuint64_t flags = CU_GET_PROC_ADDRESS_LEGACY_STREAM) {
    void *found = nullptr;
    if (since <= driver.version && getAddress(name, &found, since, flags, nullptr) == CUDA_SUCCESS)
      member = reinterpret_cast<std::remove_reference_t<decltype(member)>>(found);
  };
  const auto required = [&](auto &member, const char *name, auto... flags) {
    optional(member, name, OldestDriver, flags...);
    if (member == nullptr)
      throw std::runtime_error(std::string("the NVIDIA driver lacks ") + name + "; " +
                               InstallDriver);
  };
#define MNEME_LOAD(name) required(driver.name, #name);
  MNEME_DRIVER_FUNCTIONS(MNEME_LOAD)
  required(driver.cuGraphLaunchPerThread, "cuGraphLaunch",
           CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
  optional(driver.cuCtxSynchronize_v2, "cuCtxSynchronize", 13000);
  optional(driver.cuKernelGetLibrary, "cuKernelGetLibrary", 12050);
  return driver;
}

bool Driver::exports(const std::string &function) {
  return ::dlsym(openDriver(), function.c_str()) != nullptr;
}

const char *symbolOf(const Driver &driver, CUfunction handle) {
  const char *name = nullptr;
  const bool isKnown =
      handle != nullptr &&
      (driver.cuKernelGetName(&name, reinterpret_cast<CUkernel>(handle)) == CUDA_SUCCESS ||
       driver.cuFuncGetName(&name, handle) == CUDA_SUCCESS);
  return isKnown ? name : nullptr;
}

unsigned architectureOf(const Driver &driver, CUdevice device) {
  int major = 0;
  int minor = 0;
  MNEME_CUDA_CALL(driver, cuDeviceGetAttribute, &major,
                  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  MNEME_CUDA_CALL(driver, cuDeviceGetAttribute, &minor,
                  CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  return static_cast<unsigned>((10 * major) + minor);
}

void Driver::check(CUresult result, const char *call) const {
  if (result == CUDA_SUCCESS)
    return;
  const char *name = nullptr;
  const bool known = cuGetErrorName(result, &name) == CUDA_SUCCESS;
  throw std::runtime_error(std::string(call) + " returned " +
                           (known ? name : "error " + std::to_string(result)));
}

std::vector<CUgraphNode> nodesOf(const Driver &driver, CUgraph graph) {
  std::size_t count = 0;
  MNEME_CUDA_CALL(driver, cuGraphGetNodes, graph, nullptr, &count);
  std::vector<CUgraphNode> nodes(count);
  if (count != 0)
    MNEME_CUDA_CALL(driver, cuGraphGetNodes, graph, nodes.data(), &count);
  return nodes;
}

std::shared_ptr<CUgraph_st> cloneOf(const Driver &driver, CUgraph graph) {
  CUgraph clone = nullptr;
  if (driver.cuGraphClone(&clone, graph) != CUDA_SUCCESS)
    return nullptr;
  return {clone, driver.cuGraphDestroy};
}

Dependencies dependenciesOf(const Driver &driver, CUgraphNode node) {
  std::size_t count = 0;
  MNEME_CUDA_CALL(driver, cuGraphNodeGetDependencies, node, nullptr, nullptr, &count);
  Dependencies found{.nodes = std::vector<CUgraphNode>(count),
                     .edges = std::vector<CUgraphEdgeData>(count)};
  if (count != 0)
    MNEME_CUDA_CALL(driver, cuGraphNodeGetDependencies, node, found.nodes.data(),
                    found.edges.data(), &count);
  return found;
}

} // namespace mneme::recorder::cuda
