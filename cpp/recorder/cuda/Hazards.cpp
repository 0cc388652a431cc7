#include "recorder/cuda/Hazards.hpp"

#include <algorithm>
#include <cstring>

namespace mneme::recorder::cuda {
namespace {

void addOfCode(const Process &process, const KernelTraits &traits, Hazards &hazards) {
  if ((traits.usesTextures || traits.usesSurfaces) && process.textures.hasReferences)
    hazards[ForeignTexture] = "the program uses texture or surface references, and only texture "
                              "and surface objects are recorded";
  if (traits.usesFunctionPointers)
    hazards["function-pointer"] = "the kernel uses vtable or function pointers, which may mean "
                                  "nothing in another process";
  if (traits.launchesWork)
    hazards["device-launch"] = "the kernel launches work from the device, through state that is "
                               "not recorded";
  // Any kernel may be passed heap memory that another kernel has allocated.
  if (const Kernel *user = process.kernels.heapUser())
    hazards["heap"] = "memory from the device heap is not recorded, and " +
                      user->identity.demangledName + " calls malloc or new";
}

void addOfAllocations(const Driver &driver, std::span<const Allocation> reached, Hazards &hazards) {
  CUdevice current = 0;
  MNEME_CUDA_CALL(driver, cuCtxGetDevice, &current);
  for (const Allocation &allocation : reached) {
    const std::string what = "the memory at " + toString(allocation.extent.begin);
    int owner = current;
    if (allocation.origin == Origin::Foreign)
      hazards.emplace("imported", what + " is an imported (IPC) or multicast mapping, which is "
                                         "not recorded");
    else if (allocation.origin == Origin::Shared)
      hazards.emplace("ipc", what + " is IPC memory, which another process may have changed while "
                                    "the kernel ran");
    else if (!isHostVisible(allocation.kind) &&
             driver.cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                          toInteger(allocation.extent.begin)) == CUDA_SUCCESS &&
             owner != current)
      hazards.emplace("peer", what + " is peer memory of GPU " + std::to_string(owner) +
                                  ", which replay puts on the kernel's own GPU");
  }
}

bool isTracked(DeviceAddress address, const Findings &findings) {
  const auto above = std::ranges::upper_bound(findings.live, address, {},
                                              [](const auto &each) { return each.extent.begin; });
  return (above != findings.live.begin() && address <= std::prev(above)->extent.end) ||
         findings.isInGlobal(address);
}

// The unused bytes of an argument are often what an earlier capture left on the stack.
void addOfArguments(Process &process, const Findings &findings, Hazards &hazards) {
  CUdeviceptr base = 0; // Without somewhere to put its answer, the driver accepts any address.
  std::size_t size = 0;
  for (std::size_t index = 0; index < findings.arguments.size(); ++index) {
    const std::string &argument = findings.arguments[index];
    CUdeviceptr word = 0;
    for (std::size_t at = 0; at + sizeof word <= argument.size(); at += sizeof word) {
      std::memcpy(&word, &argument[at], sizeof word);
      if (word != 0 && !isTracked(DeviceAddress{word}, findings) &&
          process.driver.cuMemGetAddressRange(&base, &size, word) == CUDA_SUCCESS &&
          !process.device.isOwnMemory(base))
        hazards.emplace("untracked", "argument " + std::to_string(index) + " points to " +
                                         toString(DeviceAddress{word}) +
                                         ", in memory that is not recorded, such as a graph's "
                                         "allocation or external memory");
    }
  }
}

// Only arguments of a pointer's size count. Structures hold many host pointers that no kernel uses.
void addOfPageableMemory(const Driver &driver, const Findings &findings, Hazards &hazards) {
  CUdevice device = 0;
  int canReach = 0;
  MNEME_CUDA_CALL(driver, cuCtxGetDevice, &device);
  MNEME_CUDA_CALL(driver, cuDeviceGetAttribute, &canReach,
                  CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, device);
  for (std::size_t index = 0; canReach != 0 && index < findings.arguments.size(); ++index) {
    CUdeviceptr word = 0;
    CUdeviceptr base = 0;
    std::size_t size = 0;
    if (findings.arguments[index].size() != sizeof word)
      continue;
    std::memcpy(&word, findings.arguments[index].data(), sizeof word);
    if (!isTracked(DeviceAddress{word}, findings) && isMappedOnHost(word) &&
        driver.cuMemGetAddressRange(&base, &size, word) != CUDA_SUCCESS)
      hazards.emplace("pageable", "argument " + std::to_string(index) + " points to " +
                                      toString(DeviceAddress{word}) +
                                      ", in pageable host memory, which this GPU can reach and "
                                      "which is not recorded");
  }
}

} // namespace

Hazards findHazards(Process &process, const KernelTraits &traits, const Findings &findings) {
  Hazards hazards;
  addOfCode(process, traits, hazards);
  addOfAllocations(process.driver, findings.reached, hazards);
  addOfArguments(process, findings, hazards);
  addOfPageableMemory(process.driver, findings, hazards);
  return hazards;
}

} // namespace mneme::recorder::cuda
