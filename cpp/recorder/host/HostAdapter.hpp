#pragma once

#include "recorder/LoadedObject.hpp"
#include "recorder/host/HostReplacer.hpp"
#include "recorder/sequence/Sequences.hpp"

namespace mneme::recorder {

/// Connects MnemeHost.hpp to the recorder. Any thread may use it.
class HostAdapter {
public:
  explicit HostAdapter(Recorder &recorder) : recorder_(&recorder), replacer_(recorder) {}

  void allocated(DeviceAddress address, std::uint64_t size);
  void releasing(DeviceAddress address);
  /// Runs the kernel or its replacement, whether or not that can be recorded. Only its own
  /// exception passes through.
  void launch(const host::detail::Launch &launch);

private:
  class Memory final : public Device {
  public:
    void synchronize() override {}
    /// Of the one capture that there is at a time.
    std::chrono::nanoseconds kernelTime{};

    std::optional<std::chrono::nanoseconds> takeKernelTime() override { return kernelTime; }
    void startGather(std::span<const Extent> pieces, char *destination) override;
    [[nodiscard]] bool isReadableByAnyThread() const override { return true; }
  };
  struct Library {
    std::shared_ptr<const CodeImage> code;
    std::map<std::uint64_t, Kernel *> kernels;
  };

  /// What is settled before a kernel runs.
  struct Start {
    std::unique_ptr<Capture> capture;
    std::unique_ptr<OpenStep> step;
    /// Runs the replacement. It is empty if the original runs.
    std::function<void()> replacement;
    /// Set if the launch is to be timed, under that kernel's name.
    const Kernel *timed = nullptr;
  };

  void survey(const host::detail::Launch &launch);
  void countTime(const Kernel &kernel, const host::detail::Launch &launch,
                 std::chrono::nanoseconds taken) noexcept;
  Kernel &kernelAt(const LoadedObject &object, const void *function);
  Start start(const host::detail::Launch &launch) noexcept;

  Recorder *recorder_;
  HostReplacer replacer_;
  Memory memory_;
  std::mutex mutex_; ///< Guards libraries_.
  std::map<LoadedObject, Library> libraries_;
};

} // namespace mneme::recorder
