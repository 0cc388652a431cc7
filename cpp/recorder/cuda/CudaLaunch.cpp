#include "recorder/cuda/CudaLaunch.hpp"

#include "recorder/cuda/Hazards.hpp"
#include "recorder/cuda/OwnCalls.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace mneme::recorder::cuda {
namespace {

// Records name attributes and limits as cuda.h does, and replay looks the names up.
#define MNEME_NAMED(constant) std::pair(constant, #constant)

/// The function attributes that an application can set.
constexpr std::array FunctionAttributes{
    MNEME_NAMED(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES),
    MNEME_NAMED(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT),
    MNEME_NAMED(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED),
    MNEME_NAMED(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH),
    MNEME_NAMED(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT),
    MNEME_NAMED(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH),
    MNEME_NAMED(CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE),
};

constexpr std::array Limits{
    MNEME_NAMED(CU_LIMIT_STACK_SIZE),
    MNEME_NAMED(CU_LIMIT_MALLOC_HEAP_SIZE),
};

struct LaunchAttribute {
  std::pair<CUlaunchAttributeID, const char *> id;
  /// The size is 0 for an attribute that replay leaves out, because it ties the launch to other
  /// work or holds a handle.
  std::size_t valueSize;
};

// These two are newer than our headers.
constexpr auto PortableClusterSizeMode = static_cast<CUlaunchAttributeID>(17);
constexpr auto SharedMemoryMode = static_cast<CUlaunchAttributeID>(18);

constexpr std::array<LaunchAttribute, 17> LaunchAttributes{{
    {MNEME_NAMED(CU_LAUNCH_ATTRIBUTE_COOPERATIVE), sizeof(int)},
    {MNEME_NAMED(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION), 3 * sizeof(int)},
    {MNEME_NAMED(CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION), 3 * sizeof(int)},
    {MNEME_NAMED(CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE), sizeof(int)},
    {MNEME_NAMED(CU_LAUNCH_ATTRIBUTE_PRIORITY), sizeof(int)},
    {MNEME_NAMED(CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN), sizeof(int)},
    {MNEME_NAMED(CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP), sizeof(CUlaunchMemSyncDomainMap)},
    {MNEME_NAMED(CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT), sizeof(int)},
    {MNEME_NAMED(CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING), sizeof(int)},
    {{PortableClusterSizeMode, "CU_LAUNCH_ATTRIBUTE_PORTABLE_CLUSTER_SIZE_MODE"}, sizeof(int)},
    {{SharedMemoryMode, "CU_LAUNCH_ATTRIBUTE_SHARED_MEMORY_MODE"}, sizeof(int)},
    {MNEME_NAMED(CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW), 0},
    {MNEME_NAMED(CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY), 0},
    {MNEME_NAMED(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION), 0},
    {MNEME_NAMED(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT), 0},
    {MNEME_NAMED(CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT), 0},
    {MNEME_NAMED(CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE), 0},
}};

/// For a graph's node, the driver also reports attributes that were never set, as zeros.
std::vector<CUlaunchAttribute> attributesOf(const Driver &driver, CUgraphNode node) {
  std::vector<CUlaunchAttribute> attributes;
  for (const CUlaunchAttributeID id :
       {CU_LAUNCH_ATTRIBUTE_COOPERATIVE, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
        CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION, CU_LAUNCH_ATTRIBUTE_PRIORITY,
        CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN, CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
        CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW, PortableClusterSizeMode, SharedMemoryMode}) {
    CUlaunchAttribute attribute{};
    attribute.id = id;
    if (driver.cuGraphKernelNodeGetAttribute(node, id, &attribute.value) == CUDA_SUCCESS &&
        std::ranges::any_of(attribute.value.pad, std::identity()))
      attributes.push_back(attribute);
  }
  if (overlapsProducer(driver, node))
    attributes.push_back(
        {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, .pad = {}, .value = {}});
  return attributes;
}

bool hasL2Window(const Driver &driver, CUstream stream) {
  CUstreamAttrValue value{};
  return driver.cuStreamGetAttribute(stream, CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW, &value) ==
             CUDA_SUCCESS &&
         value.accessPolicyWindow.num_bytes != 0;
}

void describeAttributes(const Driver &driver, const CudaLaunch &launch, Json &details) {
  Json kept = Json::object();
  Json leftOut = Json::array();
  const auto describe = [&](const CUlaunchAttribute &attribute) {
    const auto *known = std::ranges::find(LaunchAttributes, attribute.id,
                                          [](const auto &row) { return row.id.first; });
    if (known == LaunchAttributes.end())
      leftOut.push_back("launch attribute " + std::to_string(attribute.id));
    else if (known->valueSize == 0)
      leftOut.push_back(known->id.second);
    else
      kept[known->id.second] = toHex({attribute.value.pad, known->valueSize});
  };
  for (const CUlaunchAttribute &attribute : launch.attributes())
    if (attribute.id != CU_LAUNCH_ATTRIBUTE_IGNORE)
      describe(attribute);
  if (launch.call().node == nullptr && hasL2Window(driver, launch.call().stream))
    leftOut.push_back("the stream's L2 access policy window");
  details["Attributes"] = kept;
  details["AttributesLeftOut"] = leftOut;
}

/// The one buffer in which `extra` passes all arguments.
std::string_view packedArguments(void **extra) {
  const char *buffer = nullptr;
  const std::size_t *size = nullptr;
  for (; extra != nullptr && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
      buffer = static_cast<const char *>(extra[1]);
    else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
      size = static_cast<const std::size_t *>(extra[1]);
    else
      throw std::runtime_error("the launch's `extra` holds an option that Mneme does not know");
  }
  if (buffer == nullptr || size == nullptr)
    throw std::runtime_error("the launch passes no arguments to a kernel that takes some");
  return {buffer, *size};
}

/// Shared memory and parameter space have symbols too, and so has the IR that Clang embeds.
bool isModuleVariable(const Symbol &symbol) {
  return !symbol.isFunction && symbol.size != 0 && !symbol.name.starts_with("llvm_$_") &&
         (symbol.section.starts_with(".nv.global") ||
          (symbol.section.starts_with(".nv.constant") &&
           !symbol.section.starts_with(".nv.constant0")));
}

} // namespace

// In a graph, a programmatic dependent launch is a kind of edge.
bool overlapsProducer(const Driver &driver, CUgraphNode node) {
  return std::ranges::count(dependenciesOf(driver, node).edges,
                            CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC, &CUgraphEdgeData::type) != 0;
}

CUcontext expectStreamIn(CUcontext context, const Process &process, CUstream stream) {
  CUcontext own = nullptr;
  MNEME_CUDA_CALL(process.driver, cuStreamGetCtx, stream, &own);
  if (own != context && process.device.greenContexts.ownerOf(own) != context)
    throw std::runtime_error("the launch's stream does not belong to the current context");
  return own;
}

bool recordsEvent(const CUlaunchAttribute &attribute) {
  return attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT ||
         attribute.id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT;
}

void launchWith(const Driver &driver, CUfunction function, const LaunchShape &shape,
                CUstream stream, std::span<CUlaunchAttribute> attributes, void **arguments) {
  const auto &[grid, block, shared] = shape;
  const CUlaunchConfig config{.gridDimX = grid[0],
                              .gridDimY = grid[1],
                              .gridDimZ = grid[2],
                              .blockDimX = block[0],
                              .blockDimY = block[1],
                              .blockDimZ = block[2],
                              .sharedMemBytes = shared,
                              .hStream = stream,
                              .attrs = attributes.data(),
                              .numAttrs = static_cast<unsigned>(attributes.size())};
  MNEME_CUDA_CALL(driver, cuLaunchKernelEx, &config, function, arguments, nullptr);
}

StepSite siteOfStep(Process &process, CUstream stream) {
  CUcontext context = nullptr;
  process.driver.cuCtxGetCurrent(&context);
  return {.vendor = DeviceVendors::CUDA,
          .device = &process.device,
          .context = context,
          .stream = identityOf(stream),
          .revisit = [&process, context](const std::function<void()> &work) {
            const OwnCalls own(process.driver, context);
            work();
          }};
}

const void *identityOf(CUstream stream) {
  if (stream == CU_STREAM_PER_THREAD)
    return &makesOwnCalls();
  return stream == nullptr ? CU_STREAM_LEGACY : stream;
}

bool CudaLaunch::isKernelOf(const runtime::Scope &scope) const {
  return process_->scopes.matches(scope,
                                  {.handle = call_->handle,
                                   .runtimeFunction = runtimeFunction_,
                                   .demangledName = &resolved_.kernel->identity.demangledName});
}

Grouping CudaLaunch::grouping() const {
  Grouping found{.cooperative = call_->cooperative};
  const auto note = [&](const CUlaunchAttribute &attribute) {
    const auto &cluster = attribute.value.clusterDim;
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
      found.cooperative = attribute.value.cooperative != 0;
    else if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION &&
             cluster.x * cluster.y * cluster.z > 1)
      found.cluster = {cluster.x, cluster.y, cluster.z};
  };
  std::ranges::for_each(call_->attributes, note);
  if (call_->node != nullptr)
    std::ranges::for_each(attributesOf(*driver_, call_->node), note);
  return found;
}

std::vector<CUlaunchAttribute> CudaLaunch::attributes() const {
  if (call_->node != nullptr)
    return attributesOf(*driver_, call_->node);
  std::vector<CUlaunchAttribute> found(call_->attributes.begin(), call_->attributes.end());
  if (call_->cooperative) {
    found.emplace_back().id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    found.back().value.cooperative = 1;
  }
  return found;
}

std::vector<Parameter> CudaLaunch::parameters() const {
  const RelaxedCaptureMode relaxed(*driver_);
  return parametersOf(*driver_, resolved_.function);
}

std::vector<Parameter> parametersOf(const Driver &driver, CUfunction function) {
  std::vector<Parameter> parameters;
  for (Parameter next{};; ++next.index) {
    const CUresult result =
        driver.cuFuncGetParamInfo(function, next.index, &next.offset, &next.size);
    if (result == CUDA_ERROR_INVALID_VALUE) // There is no other way to learn their number.
      return parameters;
    driver.check(result, "cuFuncGetParamInfo");
    parameters.push_back(next);
  }
}

std::string_view CudaLaunch::argument(const Parameter &parameter) const {
  if (call_->parameters == nullptr) {
    const std::string_view packed = packedArguments(call_->extra);
    return packed.substr(std::min(parameter.offset, packed.size()), parameter.size);
  }
  const void *value = call_->parameters[parameter.index];
  if (value == nullptr)
    throw std::runtime_error("the launch passes a null pointer in place of an argument");
  return {static_cast<const char *>(value), parameter.size};
}

std::vector<GlobalVariable> CudaLaunch::globals() const {
  std::vector<GlobalVariable> globals;
  for (const Symbol &symbol : resolved_.kernel->identity.code->symbols()) {
    // The driver finds variables by name alone, so it knows only one of several namesakes.
    if (!isModuleVariable(symbol) || (!globals.empty() && globals.back().name == symbol.name))
      continue;
    const std::string name(symbol.name);
    CUdeviceptr address = 0;
    std::size_t size = 0;
    const CUresult result =
        driver_->cuModuleGetGlobal(&address, &size, resolved_.module, name.c_str());
    if (result == CUDA_ERROR_NOT_FOUND) // The compiler's own, which loading the cubin brings back.
      continue;
    driver_->check(result, "cuModuleGetGlobal");
    globals.push_back({.name = name, .address = DeviceAddress{address}, .size = size});
  }
  return globals;
}

std::string CudaLaunch::contentsOf(const WatchedGlobal &global) const {
  if (call_->node != nullptr)
    throw std::runtime_error(
        "it takes sizes or pointers from a global, which cannot be read while its CUDA graph runs");
  return process_->watched.read(resolved_.module, global, call_->stream);
}

UsableTextures CudaLaunch::textures() const {
  const KernelTraits &traits = resolved_.traits;
  const bool runsUnseenCode = traits.usesFunctionPointers || traits.launchesWork;
  if (!traits.usesTextures && !traits.usesSurfaces && !runsUnseenCode)
    return {};
  std::vector<TextureObject> objects = process_->textures.allIn(context_);
  std::erase_if(objects, [&](const TextureObject &each) {
    if (!runsUnseenCode && !(each.isSurface ? traits.usesSurfaces : traits.usesTextures))
      return true;
    // Programs often free a texture's memory, and never destroy the object.
    CUdeviceptr base = 0;
    std::size_t size = 0;
    return !each.isInArray && each.obstacle == nullptr &&
           !process_->recorder->allocations().holds(each.memory.begin) &&
           driver_->cuMemGetAddressRange(&base, &size, toInteger(each.memory.begin)) !=
               CUDA_SUCCESS;
  });
  return {.objects = std::move(objects), .areNeeded = !runsUnseenCode};
}

std::optional<TextureObject> CudaLaunch::textureWith(std::uint64_t handle) const {
  if (call_->node != nullptr)
    throw std::runtime_error(
        "it uses a texture or a surface, which may change between the launches of its CUDA graph");
  return process_->textures.find(context_, handle);
}

Hazards CudaLaunch::hazards(const Findings &findings) const {
  return findHazards(*process_, resolved_.traits, findings);
}

std::shared_ptr<const PortableCode> CudaLaunch::portableCode() const {
  CUdevice device = 0;
  MNEME_CUDA_CALL(*driver_, cuCtxGetDevice, &device);
  return process_->kernels.ptx.of(resolved_.module, architectureOf(*driver_, device));
}

Json CudaLaunch::details() const {
  CUcontext running = expectStreamIn(context_, *process_, call_->stream);
  if (call_->nodeContext != nullptr)
    running = call_->nodeContext;
  CUdevice device = 0;
  int multiprocessors = 0;
  std::array<char, 256> name{};
  MNEME_CUDA_CALL(*driver_, cuCtxGetDevice, &device);
  MNEME_CUDA_CALL(*driver_, cuDeviceGetName, name.data(), static_cast<int>(name.size()), device);
  MNEME_CUDA_CALL(*driver_, cuDeviceGetAttribute, &multiprocessors,
                  CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
  if (const auto green = process_->device.greenContexts.find(running))
    multiprocessors = static_cast<int>(green->multiprocessors);
  Json details{{"Architecture", "sm_" + std::to_string(architectureOf(*driver_, device))},
               {"Device", device},
               {"DeviceName", name.data()},
               {"Multiprocessors", multiprocessors},
               {"InGraph", call_->node != nullptr}};
  describeAttributes(*driver_, *this, details);
  for (const auto &[attribute, key] : FunctionAttributes) {
    int value = 0;
    // A GPU without clusters may refuse the attributes for them.
    if (driver_->cuFuncGetAttribute(&value, attribute, resolved_.function) == CUDA_SUCCESS)
      details["FunctionAttributes"][key] = value;
  }
  CUfunc_cache cache = process_->cacheConfigOf(resolved_.kernel->identity.name);
  if (cache == CU_FUNC_CACHE_PREFER_NONE)
    MNEME_CUDA_CALL(*driver_, cuCtxGetCacheConfig, &cache);
  if (cache != CU_FUNC_CACHE_PREFER_NONE)
    details["CacheConfig"] = static_cast<int>(cache);
  for (const auto &[limit, key] : Limits) {
    std::size_t value = 0;
    MNEME_CUDA_CALL(*driver_, cuCtxGetLimit, &value, limit);
    details["Limits"][key] = value;
  }
  return details;
}

} // namespace mneme::recorder::cuda
