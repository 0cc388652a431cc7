#include "FakeCuda.hpp"

#include "FakeGraphs.hpp"
#include "Support.hpp"
#include "recorder/cuda/ScanKernel.hpp"

#include <algorithm>
#include <cstring>
#include <elf.h>

namespace mneme::test {
namespace {

FakeCuda *current = nullptr;
/// Only the threads that wait for a context make it current.
thread_local CUcontext waitingFor = nullptr;

CUcontext theContext() { return contextOf(current->device); }

template <class Value> CUresult answer(const char *function, Value *destination, Value value) {
  *destination = value;
  return resultOf(function);
}

template <class Handle> FakeKernel &kernelOf(Handle handle) {
  return *reinterpret_cast<FakeKernel *>(handle);
}

/// The kernel's own code for each thread, with a loop in place of the shuffles.
void runScanKernel(const recorder::cuda::ScanJob &job) {
  constexpr xxh3::Keys Keys = xxh3::makeKeys();
  for (std::uint64_t index = 0; index < job.count; ++index) {
    const recorder::Bounds chunk = job.chunks[index];
    Digest sum;
    for (unsigned thread = 0; thread < recorder::cuda::ThreadsPerChunk; ++thread) {
      const Digest share = recorder::cuda::scanShare(
          Keys, chunk, thread, job.table,
          [&](std::uint64_t found, recorder::Marks marks) { job.marks[found] |= marks; });
      sum = {.low = sum.low + share.low, .high = sum.high + share.high};
    }
    job.digests[index] = xxh3::finish(sum, chunk.end - chunk.begin);
    current->scannedBytes += chunk.end - chunk.begin;
  }
  current->afterScan();
}

void *allocate(std::size_t size) { return current->allocations.emplace_back(size).data(); }

} // namespace

FakeCuda &fakeCuda() { return *current; }

CUresult resultOf(const char *function) {
  const auto failure = current->failures.find(function);
  return failure == current->failures.end() ? CUDA_SUCCESS : failure->second;
}

std::string makeCubin(const std::string &kernel, const std::string &global, char salt) {
  using namespace std::string_literals;
  const std::string strings = "\0.nv.global\0"s + kernel + '\0' + global + '\0' + salt;
  const auto symbol = [](std::size_t name, unsigned char type) {
    return bytesOf(Elf64_Sym{static_cast<Elf64_Word>(name), type, 0, 3, 0, 4});
  };
  const std::string symbols =
      symbol(12, STT_FUNC) + (global.empty() ? "" : symbol(13 + kernel.size(), STT_OBJECT));
  const auto section = [](Elf64_Word name, Elf64_Word type, std::size_t at, std::size_t size) {
    return bytesOf(Elf64_Shdr{name, type, 0, 0, sizeof(Elf64_Ehdr) + at, size, 1, 0, 0, 0});
  };
  Elf64_Ehdr header{};
  std::ranges::copy(ELFMAG "\2", header.e_ident);
  header.e_shoff = sizeof header + strings.size() + symbols.size();
  header.e_shnum = 4;
  header.e_shstrndx = 1;
  return bytesOf(header) + strings + symbols + section(0, SHT_NULL, 0, 0) +
         section(0, SHT_STRTAB, 0, strings.size()) +
         section(0, SHT_SYMTAB, strings.size(), symbols.size()) + section(1, SHT_NOBITS, 0, 4);
}

recorder::cuda::Driver FakeCuda::driver() {
  recorder::cuda::Driver table;
  table.cuCtxGetCurrent = [](CUcontext *context) {
    return answer("cuCtxGetCurrent", context, theContext());
  };
  table.cuCtxGetDevice = [](CUdevice *device) {
    return answer("cuCtxGetDevice", device, current->device);
  };
  table.cuCtxGetLimit = [](std::size_t *value, CUlimit) {
    return answer("cuCtxGetLimit", value, std::size_t{1024});
  };
  table.cuCtxSetCurrent = [](CUcontext context) {
    return answer("cuCtxSetCurrent", &waitingFor, context);
  };
  table.cuCtxSynchronize = [] {
    ++current->synchronisations;
    const CUresult chosen = resultOf("cuCtxSynchronize");
    return chosen != CUDA_SUCCESS ? chosen : current->synchronize(waitingFor);
  };
  table.cuDeviceGetAttribute = [](int *value, CUdevice_attribute attribute, CUdevice) {
    if (attribute == CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)
      return answer("cuDeviceGetAttribute", value, static_cast<int>(current->reachesPageable));
    return answer("cuDeviceGetAttribute", value,
                  attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? current->major : 0);
  };
  table.cuDeviceGetCount = [](int *count) { return answer("cuDeviceGetCount", count, 1); };
  table.cuDeviceGetName = [](char *name, int, CUdevice) {
    return answer("cuDeviceGetName", name, 'G');
  };
  table.cuCtxGetCacheConfig = [](CUfunc_cache *config) {
    return answer("cuCtxGetCacheConfig", config, CU_FUNC_CACHE_PREFER_NONE);
  };
  table.cuEventElapsedTime = [](float *milliseconds, CUevent, CUevent) {
    return answer("cuEventElapsedTime", milliseconds, 0.25F);
  };
  table.cuStreamGetAttribute = [](CUstream, CUstreamAttrID, CUstreamAttrValue *value) {
    return answer("cuStreamGetAttribute", &value->accessPolicyWindow.num_bytes, current->l2Window);
  };
  table.cuFuncGetAttribute = [](int *value, CUfunction_attribute attribute, CUfunction) {
    return answer("cuFuncGetAttribute", value, 1000 + attribute);
  };
  table.cuFuncGetModule = [](CUmodule *module, CUfunction function) {
    return answer("cuFuncGetModule", module, reinterpret_cast<CUmodule>(kernelOf(function).module));
  };
  table.cuFuncGetName = [](const char **name, CUfunction function) {
    return answer("cuFuncGetName", name, kernelOf(function).name.c_str());
  };
  table.cuFuncGetParamInfo = [](CUfunction function, std::size_t index, std::size_t *offset,
                                std::size_t *size) {
    if (index >= kernelOf(function).parameters.size())
      return CUDA_ERROR_INVALID_VALUE;
    std::tie(*offset, *size) = kernelOf(function).parameters[index];
    return resultOf("cuFuncGetParamInfo");
  };
  table.cuGetErrorName = [](CUresult error, const char **name) {
    *name = "CUDA_ERROR_ILLEGAL_ADDRESS";
    return error == CUDA_ERROR_ILLEGAL_ADDRESS ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  };
  table.cuKernelGetFunction = [](CUfunction *function, CUkernel kernel) {
    current->load(*kernelOf(kernel).module); // Lazily, inside the adapter's own callback.
    return answer("cuKernelGetFunction", function, kernelOf(kernel).handle());
  };
  table.cuKernelGetLibrary = [](CUlibrary *library, CUkernel kernel) {
    return answer("cuKernelGetLibrary", library, kernelOf(kernel).module->library());
  };
  table.cuKernelGetName = [](const char **name, CUkernel kernel) {
    *name = kernelOf(kernel).name.c_str();
    return kernelOf(kernel).fromLibrary ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  };
  table.cuOccupancyMaxActiveBlocksPerMultiprocessor = [](int *blocks, CUfunction, int,
                                                         std::size_t) {
    return answer("cuOccupancyMaxActiveBlocksPerMultiprocessor", blocks, 1);
  };
  table.cuLaunchKernel = [](CUfunction function, unsigned, unsigned, unsigned, unsigned threads,
                            unsigned, unsigned, unsigned, CUstream, void **parameters, void **) {
    if (cuLaunchKernel_params given{}; function == nullptr) {
      current->call(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, given);
      return given.f == nullptr ? CUDA_ERROR_INVALID_HANDLE : resultOf("substitution");
    }
    if (resultOf("cuLaunchKernel") == CUDA_SUCCESS && threads == recorder::cuda::ScanBlockThreads)
      runScanKernel(*static_cast<const recorder::cuda::ScanJob *>(*parameters));
    return resultOf("cuLaunchKernel");
  };
  table.cuMemAlloc = [](CUdeviceptr *address, std::size_t size) {
    return answer("cuMemAlloc", address, reinterpret_cast<CUdeviceptr>(allocate(size)));
  };
  table.cuMemFree = [](CUdeviceptr) { return resultOf("cuMemFree"); };
  table.cuMemHostRegister = [](void *, std::size_t, unsigned) {
    return resultOf("cuMemHostRegister");
  };
  table.cuLibraryGetModule = [](CUmodule *module, CUlibrary library) {
    return answer("cuLibraryGetModule", module, reinterpret_cast<CUmodule>(library));
  };
  table.cuMemHostGetDevicePointer = [](CUdeviceptr *address, void *host, unsigned) {
    return answer("cuMemHostGetDevicePointer", address, reinterpret_cast<CUdeviceptr>(host));
  };
  table.cuMemcpy = [](CUdeviceptr to, CUdeviceptr from, std::size_t size) {
    // As in the real driver, the call raises callbacks of its own.
    current->call(CUPTI_DRIVER_TRACE_CBID_cuMemcpy, cuMemcpy_params{to, from, size}, [&] {
      std::memcpy(reinterpret_cast<void *>(to), reinterpret_cast<void *>(from), size);
    });
    return resultOf("cuMemcpy");
  };
  table.cuMemcpyAsync = [](CUdeviceptr to, CUdeviceptr from, std::size_t size, CUstream) {
    std::memcpy(reinterpret_cast<void *>(to), reinterpret_cast<void *>(from), size);
    current->gatheredBytes += size;
    return resultOf("cuMemcpyAsync");
  };
  table.cuModuleGetFunction = [](CUfunction *function, CUmodule, const char *) {
    return answer("cuModuleGetFunction", function,
                  current->ownKernel != nullptr ? current->ownKernel->handle()
                                                : reinterpret_cast<CUfunction>(&current));
  };
  table.cuFuncSetCacheConfig = [](CUfunction function, CUfunc_cache config) {
    return answer("cuFuncSetCacheConfig", &current->cacheConfigs[function], config);
  };
  table.cuModuleLoadData = [](CUmodule *module, const void *) {
    ++current->ownModuleLoads;
    return answer("cuModuleLoadData", module, CUmodule{});
  };
  table.cuPointerGetAttribute = [](void *access, CUpointer_attribute attribute,
                                   CUdeviceptr address) {
    if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
      return current->ranges.contains(address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
      return answer("cuPointerGetAttribute", static_cast<int *>(access),
                    current->deviceOfMemory.try_emplace(address, current->device).first->second);
    return answer<unsigned>("cuPointerGetAttribute", static_cast<unsigned *>(access),
                            CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE);
  };
  table.cuStreamSynchronize = [](CUstream) { return resultOf("cuStreamSynchronize"); };
  table.cuModuleGetGlobal = [](CUdeviceptr *address, std::size_t *size, CUmodule module,
                               const char *name) {
    const std::span<std::byte> bytes = reinterpret_cast<FakeModule *>(module)->globals.at(name);
    *size = bytes.size();
    return answer("cuModuleGetGlobal", address, reinterpret_cast<CUdeviceptr>(bytes.data()));
  };
  table.cuStreamGetCtx = [](CUstream, CUcontext *context) {
    return answer("cuStreamGetCtx", context, current->streamContext.value_or(theContext()));
  };
  table.cuStreamIsCapturing = [](CUstream stream, CUstreamCaptureStatus *status) {
    const bool capturing = stream != nullptr && stream == current->capturingStream;
    return answer("cuStreamIsCapturing", status,
                  capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
  };
  table.cuMemGetAddressRange = [](CUdeviceptr *base, std::size_t *size, CUdeviceptr address) {
    if (!current->ranges.contains(address))
      return CUDA_ERROR_NOT_FOUND;
    *base = address;
    return answer("cuMemGetAddressRange", size, current->ranges[address]);
  };
  table.cuThreadExchangeStreamCaptureMode = [](CUstreamCaptureMode *mode) {
    std::swap(*mode, FakeCuda::captureMode);
    return CUDA_SUCCESS;
  };
  addFakeGraphs(table);
  return table;
}

FakeCuda::FakeCuda(recorder::Recorder &recorder) : adapter_(recorder, driver(), {}) {
  current = this;
}

void FakeCuda::feed(CUpti_CallbackId id, const void *parameters, const std::function<void()> &work,
                    CUresult result) {
  const CUpti_CallbackDomain domain = CUPTI_CB_DOMAIN_DRIVER_API;
  const bool enabled = std::ranges::any_of(adapter_.callbacks(), [&](const auto &each) {
    return each.domain == domain && each.id == id;
  });
  CUpti_CallbackData data{};
  data.functionName = "cuSomething";
  data.functionParams = parameters;
  data.context = theContext();
  if (enabled)
    adapter_.handle(domain, id, &data);
  if (work)
    work();
  data.callbackSite = CUPTI_API_EXIT;
  data.functionReturnValue = &result;
  if (enabled)
    adapter_.handle(domain, id, &data);
}

void FakeCuda::feedModule(CUpti_CallbackId id, const FakeModule &module) {
  CUpti_ModuleResourceData descriptor{module.id, module.cubin.size(), module.cubin.data()};
  const CUpti_ResourceData data{theContext(), {}, &descriptor};
  adapter_.handle(CUPTI_CB_DOMAIN_RESOURCE, id, &data);
}

void FakeCuda::load(FakeModule &module) {
  if (!std::atomic_ref(module.loaded).exchange(true))
    feedModule(CUPTI_CBID_RESOURCE_MODULE_LOADED, module);
}

void FakeCuda::unload(FakeModule &module) {
  module.loaded = false;
  feedModule(CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING, module);
}

void FakeCuda::createContext() {
  const CUpti_ResourceData data{theContext(), {}, nullptr};
  adapter_.handle(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED, &data);
}

void FakeCuda::destroyContext() {
  const CUpti_ResourceData data{theContext(), {}, nullptr};
  adapter_.handle(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING, &data);
}

} // namespace mneme::test
