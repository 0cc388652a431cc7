/// \file
/// All that the core needs from a vendor. Any member may throw; that costs one record.
#pragma once

#include "mneme/MnemeSnapshot.hpp"
#include "runtime/RecorderLink.hpp"

#include <array>
#include <compare>
#include <nlohmann/json_fwd.hpp>

namespace mneme::recorder {

using Json = nlohmann::ordered_json;

/// How JSON holds raw bytes: two digits each, in the order of memory.
std::string toHex(std::string_view bytes);

struct LaunchShape {
  std::array<std::uint32_t, 3> grid;
  std::array<std::uint32_t, 3> block;
  std::uint32_t sharedBytes;

  auto operator<=>(const LaunchShape &) const = default;
};

/// The device that the calling thread launches on. It outlives every capture.
class Device {
public:
  virtual ~Device() = default;
  /// Why a capture now would disturb the application, or null. Asked with the gate closed too.
  [[nodiscard]] virtual const char *obstacle() const { return nullptr; }
  /// Waits for all submitted work.
  virtual void synchronize() = 0;
  virtual void read(DeviceAddress address, void *destination, std::size_t length) = 0;
};

struct GlobalVariable {
  std::string name;
  DeviceAddress address;
  std::uint64_t size;
};

/// A launch that is about to be submitted. Only shape() is asked of every launch.
class Launch {
public:
  virtual ~Launch() = default;
  [[nodiscard]] virtual LaunchShape shape() const = 0;
  /// Whether a scope's kernel, which is not null, is the one being launched.
  [[nodiscard]] virtual bool isKernelOf(const runtime::Scope &scope) const = 0;
  [[nodiscard]] virtual std::vector<std::string> arguments() const = 0;
  [[nodiscard]] virtual std::vector<GlobalVariable> globals() const = 0;
  /// Whatever else this vendor's replay needs: the instance's "Launch" object.
  [[nodiscard]] virtual Json details() const = 0;
};

} // namespace mneme::recorder
