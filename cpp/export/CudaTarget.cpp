#include "export/Target.hpp"

#include <cuda.h>

#define MNEME_CHECK(call) check<MachineError>(call, #call)
#define MNEME_NAMED(constant) {#constant, constant}

namespace mneme::exported::target {
namespace {

/// The driver honours an address only for spans aligned to this.
constexpr std::uint64_t ReservationAlignment = 32 << 20;

CUmodule module = nullptr;
CUfunction function = nullptr;

template <class Error> void check(CUresult result, const std::string &what) {
  const char *name = nullptr;
  if (result != CUDA_SUCCESS) {
    cuGetErrorName(result, &name);
    throw Error(what + ": " + (name != nullptr ? name : "an unknown error"));
  }
}

CUdevice findDevice(const std::string &architecture) {
  int count = 0;
  MNEME_CHECK(cuInit(0));
  MNEME_CHECK(cuDeviceGetCount(&count));
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice device = 0;
    int major = 0;
    int minor = 0;
    MNEME_CHECK(cuDeviceGet(&device, ordinal));
    MNEME_CHECK(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
    MNEME_CHECK(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
    if (architecture == "sm_" + std::to_string((10 * major) + minor))
      return device;
  }
  throw MachineError("the kernel needs a GPU of architecture " + architecture);
}

/// Everything is mapped as device memory, whatever kind the program had.
std::vector<Span> map(CUdevice device, const std::vector<Span> &extents,
                      const std::vector<Alias> &aliases) {
  std::vector<Span> addresses = extents;
  for (const Alias &alias : aliases)
    addresses.push_back({.begin = alias.address, .end = alias.address + alias.size});
  std::ranges::sort(addresses, {}, &Span::begin);
  for (const Span &span : roundOut(addresses, ReservationAlignment)) {
    CUdeviceptr got = 0;
    MNEME_CHECK(cuMemAddressReserve(&got, span.end - span.begin, 0, span.begin, 0));
    if (got != span.begin)
      throw AddressTaken("a recorded address is taken");
  }
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
  const CUmemAccessDesc access{.location = properties.location,
                               .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  std::size_t page = 0;
  MNEME_CHECK(cuMemGetAllocationGranularity(&page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  std::vector<Span> spans = roundOut(extents, page);
  const auto attach = [&](std::uint64_t at, std::uint64_t size,
                          CUmemGenericAllocationHandle block) {
    MNEME_CHECK(cuMemMap(at, size, 0, block, 0));
    MNEME_CHECK(cuMemSetAccess(at, size, &access, 1));
  };
  // Only a whole block can be mapped again, so with aliases each page is a block.
  std::map<std::uint64_t, CUmemGenericAllocationHandle> blocks;
  for (const auto &[begin, end] : spans) {
    const std::uint64_t size = aliases.empty() ? end - begin : page;
    for (std::uint64_t at = begin; at < end; at += size) {
      MNEME_CHECK(cuMemCreate(&blocks[at], size, &properties, 0));
      attach(at, size, blocks[at]);
    }
  }
  for (const Alias &alias : aliases)
    for (std::uint64_t offset = 0; offset < alias.size; offset += page)
      attach(alias.address + offset, page, blocks.at(alias.original + offset));
  return spans;
}

void applySettings(const Manifest &manifest) {
  const std::map<std::string, CUlimit> limits{MNEME_NAMED(CU_LIMIT_STACK_SIZE),
                                              MNEME_NAMED(CU_LIMIT_MALLOC_HEAP_SIZE)};
  const std::map<std::string, CUfunction_attribute> attributes{
      MNEME_NAMED(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES),
      MNEME_NAMED(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT),
      MNEME_NAMED(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED),
      MNEME_NAMED(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH),
      MNEME_NAMED(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT),
      MNEME_NAMED(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH),
  };
  for (const auto &[name, value] : manifest.settings) {
    if (limits.contains(name)) {
      MNEME_CHECK(cuCtxSetLimit(limits.at(name), value));
    } else if (int present = 0; attributes.contains(name)) {
      MNEME_CHECK(cuFuncGetAttribute(&present, attributes.at(name), function));
      if (present != value) // One that is fixed at compile time cannot be set.
        MNEME_CHECK(cuFuncSetAttribute(function, attributes.at(name), static_cast<int>(value)));
    }
  }
}

} // namespace

std::vector<Span> open(const Manifest &manifest, const std::vector<Span> &extents) {
  const CUdevice device = findDevice(manifest.architecture);
  CUcontext context = nullptr;
  MNEME_CHECK(cuDevicePrimaryCtxRetain(&context, device));
  MNEME_CHECK(cuCtxSetCurrent(context));
  std::vector<Span> spans = map(device, extents, manifest.aliases);
  check<std::runtime_error>(cuModuleLoad(&module, "kernel.cubin"), "kernel.cubin");
  check<std::runtime_error>(cuModuleGetFunction(&function, module, manifest.kernel.c_str()),
                            "the kernel in kernel.cubin");
  applySettings(manifest);
  return spans;
}

std::uint64_t findGlobal(const Manifest & /*manifest*/, const std::string &name) {
  CUdeviceptr address = 0;
  check<std::runtime_error>(cuModuleGetGlobal(&address, nullptr, module, name.c_str()),
                            "a global of kernel.cubin");
  return address;
}

void write(std::uint64_t address, const char *bytes, std::size_t size) {
  MNEME_CHECK(cuMemcpyHtoD(address, bytes, size));
}

void read(std::uint64_t address, char *bytes, std::size_t size) {
  MNEME_CHECK(cuMemcpyDtoH(bytes, address, size));
}

void launch(const Manifest &manifest, std::vector<void *> arguments) {
  // Attributes that are not listed here change only the timing.
  // The numbers are of attributes that the cuda.h which builds this folder may lack.
  const std::map<std::string, int> ids{
      MNEME_NAMED(CU_LAUNCH_ATTRIBUTE_COOPERATIVE),
      MNEME_NAMED(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION),
      {"CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION", 11},
      {"CU_LAUNCH_ATTRIBUTE_PORTABLE_CLUSTER_SIZE_MODE", 17},
      {"CU_LAUNCH_ATTRIBUTE_SHARED_MEMORY_MODE", 18},
  };
  std::vector<CUlaunchAttribute> attributes;
  for (const auto &[name, bytes] : manifest.attributes)
    if (ids.contains(name)) {
      CUlaunchAttribute &attribute = attributes.emplace_back();
      attribute.id = static_cast<CUlaunchAttributeID>(ids.at(name));
      bytes.copy(attribute.value.pad, sizeof attribute.value);
    }
  const CUlaunchConfig config{.gridDimX = manifest.grid[0],
                              .gridDimY = manifest.grid[1],
                              .gridDimZ = manifest.grid[2],
                              .blockDimX = manifest.block[0],
                              .blockDimY = manifest.block[1],
                              .blockDimZ = manifest.block[2],
                              .sharedMemBytes = manifest.shared,
                              .hStream = nullptr,
                              .attrs = attributes.data(),
                              .numAttrs = static_cast<unsigned>(attributes.size())};
  check<KernelError>(cuLaunchKernelEx(&config, function, arguments.data(), nullptr),
                     "the driver refused the launch");
  check<KernelError>(cuCtxSynchronize(), "the kernel faulted");
}

} // namespace mneme::exported::target
