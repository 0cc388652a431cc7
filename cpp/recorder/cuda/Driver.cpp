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

void *openDriver() {
  void *library = ::dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr)
    throw std::runtime_error(std::string("the NVIDIA driver cannot be loaded: ") + ::dlerror() +
                             "; " + InstallDriver);
  return library;
}

} // namespace

int Driver::version() {
  const auto get = reinterpret_cast<decltype(&::cuDriverGetVersion)>(
      findFunction(openDriver(), "cuDriverGetVersion", "install the NVIDIA driver again"));
  int version = 0;
  if (get(&version) != CUDA_SUCCESS)
    throw std::runtime_error(std::string("the NVIDIA driver has no version; ") + InstallDriver);
  return version;
}

Driver Driver::load() {
  void *library = openDriver();
  Driver driver;
#define MNEME_TEXT(expanded) #expanded
#define MNEME_LOAD(name)                                                                           \
  driver.name = reinterpret_cast<decltype(driver.name)>(                                           \
      findFunction(library, MNEME_TEXT(name), "install a newer NVIDIA driver"));
  MNEME_DRIVER_FUNCTIONS(MNEME_LOAD)
  return driver;
}

void Driver::check(CUresult result, const char *call) const {
  if (result == CUDA_SUCCESS)
    return;
  const char *name = nullptr;
  const bool known = cuGetErrorName(result, &name) == CUDA_SUCCESS;
  throw std::runtime_error(std::string(call) + " returned " +
                           (known ? name : "error " + std::to_string(result)));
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
