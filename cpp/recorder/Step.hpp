#pragma once

/// \file
/// One piece of work in a sequence or a chain. docs/dev/formats.md lists the arguments of each
/// kind.
#include "recorder/Vendor.hpp"

namespace mneme::recorder {

struct Kernel;

/// Work that is known by nothing but the bytes of its arguments.
class PlainWork : public Launch {
public:
  std::vector<std::string> values;

  [[nodiscard]] LaunchShape shape() const override { return {}; }
  [[nodiscard]] bool isKernelOf(const runtime::Scope & /*scope*/) const override { return false; }
  [[nodiscard]] std::vector<Parameter> parameters() const override;
  [[nodiscard]] std::string_view argument(const Parameter &parameter) const override {
    return values.at(parameter.index);
  }
  [[nodiscard]] std::vector<GlobalVariable> globals() const override { return {}; }
  [[nodiscard]] std::string contentsOf(const WatchedGlobal &global) const override;
  [[nodiscard]] Json details() const override;
};

/// A copy within the device's memory, or a fill of it.
struct Transfer {
  static Transfer copy(std::uint64_t target, std::uint64_t source, std::uint64_t size) {
    return {.target = target, .source = source, .size = size, .isFill = false};
  }
  /// Of `count` elements of one, two or four bytes.
  static Transfer fill(std::uint64_t target, std::uint32_t value, std::size_t elementSize,
                       std::uint64_t count);

  std::uint64_t target;
  /// An address for a copy. For a fill, the four bytes that are repeated.
  std::uint64_t source;
  std::uint64_t size;
  bool isFill;

  [[nodiscard]] PlainWork asWork() const;
};

/// Whether it moves any bytes, and only within memory that the host cannot see. No other is a step.
bool liesOnDevice(const Transfer &transfer, AllocationTable &allocations);

struct Step {
  enum class Kind : std::uint8_t { Launch, Copy, Fill };

  Step(Kernel &launched, const Launch &launch) : kernel(&launched), work(&launch) {}
  /// \param asWork That of the transfer.
  Step(const Transfer &transfer, const PlainWork &asWork)
      : kind(transfer.isFill ? Kind::Fill : Kind::Copy), work(&asWork) {}

  /// Those of a launch are followed by its shape, as one more. \throws std::exception
  [[nodiscard]] std::vector<std::string> arguments() const;
  static std::string argumentFor(const LaunchShape &shape);

  Kind kind = Kind::Launch;
  /// Null unless it is a launch.
  Kernel *kernel = nullptr;
  const Launch *work;
};

/// Where a step runs.
struct StepSite {
  DeviceVendors vendor;
  Device *device;
  /// These two only tell one from another.
  const void *context;
  const void *stream;
  /// Runs work on any thread so that `device` is as it is for this one now.
  std::function<void(const std::function<void()> &)> revisit;
};

} // namespace mneme::recorder
