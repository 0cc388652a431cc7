/// \file
/// Stands in for the driver and CUPTI, as far as the adapter sees them. Device memory is the
/// test's own, and a launch runs a function of the test.
#pragma once

#include "recorder/cuda/cupti/CuptiAdapter.hpp"

#include <atomic>
#include <cupti.h>
#include <functional>

namespace mneme::test {

struct FakeModule {
  std::uint32_t id;
  std::string cubin;
  std::map<std::string, std::span<std::byte>> globals = {};
  bool loaded = false;

  /// Its own address is its CUmodule.
  CUlibrary library() { return reinterpret_cast<CUlibrary>(&cubin); }
};

/// Its address is both its CUkernel and its CUfunction.
struct FakeKernel {
  std::string name;
  FakeModule *module;
  /// The offset and size of each.
  std::vector<std::pair<std::size_t, std::size_t>> parameters;
  /// Else the application got it from cuModuleGetFunction.
  bool fromLibrary = true;

  CUfunction handle() { return reinterpret_cast<CUfunction>(this); }
};

/// An ELF file with these symbols. `salt` makes its bytes differ.
std::string makeCubin(const std::string &kernel, const std::string &global = "", char salt = 0);

/// One for each GPU.
inline CUcontext contextOf(int device) {
  return reinterpret_cast<CUcontext>(std::intptr_t{device + 1});
}

/// Only one may exist at a time.
class FakeCuda {
public:
  explicit FakeCuda(recorder::Recorder &recorder);

  /// Feeds the entry, runs `work`, and feeds the exit with `result`.
  template <class Parameters>
  void call(CUpti_CallbackId id, const Parameters &parameters,
            const std::function<void()> &work = {}, CUresult result = CUDA_SUCCESS) {
    feed(id, &parameters, work, result);
  }
  void load(FakeModule &module);
  void unload(FakeModule &module);
  /// On the current device.
  void createContext();
  void destroyContext();
  static recorder::cuda::Driver driver();
  recorder::cuda::CuptiAdapter &adapter() { return adapter_; }

  /// What the adapter's own calls of a driver function return from now on.
  std::map<std::string, CUresult> failures;
  CUstream capturingStream = nullptr;
  static inline thread_local CUstreamCaptureMode captureMode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  int device = 0;
  /// Of the compute capability.
  int major = 9;
  bool reachesPageable = false;
  /// The bytes of every stream's access policy window.
  std::size_t l2Window = 0;
  /// Unset: the current one.
  std::optional<CUcontext> streamContext;
  /// By address. The rest is on the current device.
  std::map<CUdeviceptr, int> deviceOfMemory;
  /// What the driver knows of, by address.
  std::map<CUdeviceptr, std::size_t> ranges;
  std::atomic<int> synchronisations = 0;
  /// Runs on the adapter's threads.
  std::function<CUresult(CUcontext)> synchronize = [](CUcontext) { return CUDA_SUCCESS; };
  int ownModuleLoads = 0;
  /// What the adapter finds in a module that it has loaded, if that must be a real kernel.
  FakeKernel *ownKernel = nullptr;
  /// Those that the adapter has set.
  std::map<CUfunction, CUfunc_cache> cacheConfigs;
  std::uint64_t scannedBytes = 0;
  std::uint64_t gatheredBytes = 0;
  std::function<void()> afterScan = [] {};
  /// The adapter's own.
  std::vector<std::vector<char>> allocations;

private:
  void feed(CUpti_CallbackId id, const void *parameters, const std::function<void()> &work,
            CUresult result);
  void feedModule(CUpti_CallbackId id, const FakeModule &module);

  recorder::cuda::CuptiAdapter adapter_;
};

/// The one that exists.
FakeCuda &fakeCuda();
/// What the test has chosen for a function of the driver to return.
CUresult resultOf(const char *function);

} // namespace mneme::test
