/// \file
/// A recorder behind FakeCuda, with one kernel and one allocation.
#pragma once

#include "FakeCuda.hpp"
#include "Support.hpp"

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#define DRIVER(name) CUPTI_DRIVER_TRACE_CBID_##name

namespace mneme::test {

using recorder::Json;

class Adapter : public testing::Test {
protected:
  explicit Adapter(std::chrono::milliseconds timeout = std::chrono::minutes(1),
                   const Json &replacements = Json::array())
      : core(configIn(directory.path(), timeout, replacements), 0, allocations) {}

  static recorder::Config configIn(const std::string &directory, std::chrono::milliseconds timeout,
                                   const Json &replacements) {
    recorder::Config config;
    config.replacements = replacements.dump();
    config.runId = "run";
    config.recordDirectory = config.runDirectory = directory;
    config.verbosity = recorder::Verbosity::Silent;
    config.captureTimeout = timeout;
    return config;
  }

  static CUdeviceptr address(const void *pointer) { return toInteger(addressOf(pointer)); }

  void SetUp() override {
    CUdeviceptr allocated = address(&value);
    cuda.call(DRIVER(cuMemAlloc_v2), cuMemAlloc_v2_params{&allocated, sizeof value});
  }

  /// The kernel adds its first argument to `value`.
  void launch(FakeKernel &which, unsigned grid = 1, CUstream stream = nullptr,
              CUresult result = CUDA_SUCCESS) {
    cuda.call(
        DRIVER(cuLaunchKernel),
        cuLaunchKernel_params{
            which.handle(), grid, 1, 1, 32, 2, 1, 64, stream, arguments.data(), {}},
        [&] { value += result == CUDA_SUCCESS ? amount : 0; }, result);
  }

  [[nodiscard]] std::vector<Json> filesEndingIn(const std::vector<std::string> &extensions) const {
    std::map<std::string, Json> byName;
    for (const auto &entry : std::filesystem::recursive_directory_iterator(directory.path()))
      if (std::ranges::count(extensions, entry.path().extension().string()) != 0)
        byName[entry.path().filename()] = Json::parse(SnapshotInput::open(entry.path()).rest());
    std::vector<Json> found;
    found.reserve(byName.size());
    for (const auto &[name, contents] : byName)
      found.push_back(contents);
    return found;
  }

  /// The journals' entry for each instance, in the order of the launches.
  [[nodiscard]] std::vector<Json> entries() const { return filesEndingIn({".begun", ".ended"}); }

  [[nodiscard]] std::vector<Json> instances() const {
    std::vector<Json> found;
    for (const Json &entry : entries())
      found.push_back(entry["Instance"]);
    return found;
  }

  [[nodiscard]] std::size_t kernelCount() const {
    std::set<Json> hashes;
    for (const Json &entry : entries())
      hashes.insert(entry["Kernel"]["StaticHash"]);
    return hashes.size();
  }

  [[nodiscard]] bool reported(const std::string &text) const {
    return filesEndingIn({".report"}).at(0).dump().find(text) != std::string::npos;
  }

  [[nodiscard]] std::string file(const Json &name) const {
    return directory.path() + "/" + name.get<std::string>();
  }

  [[nodiscard]] std::string liveKinds() const {
    std::string kinds;
    for (const auto &each : allocations.view(DeviceVendors::CUDA).allocations)
      if (each.extent.begin != addressOf(&value))
        kinds += toString(each.kind) + std::to_string(each.extent.size()) + " ";
    return kinds;
  }

  TemporaryDirectory directory;
  recorder::AllocationTable allocations;
  recorder::Recorder core;
  FakeCuda cuda{core};

  int value = 10;
  int amount = 5;
  int *pointer = &value;
  int calls = 3;
  std::array<void *, 2> arguments{&amount, static_cast<void *>(&pointer)};
  FakeModule module{1,
                    makeCubin("_Z3addiPi", "calls"),
                    {{"calls", std::as_writable_bytes(std::span(&calls, 1))}}};
  FakeKernel kernel{"_Z3addiPi", &module, {{0, 4}, {8, 8}}};
};

} // namespace mneme::test
