/// \file
/// All that the core needs from a vendor. Any member may throw; that costs one record.
#pragma once

#include "mneme/MnemeManifest.hpp"
#include "recorder/memory/AllocationTable.hpp"
#include "recorder/memory/PointerTable.hpp"
#include "runtime/RecorderLink.hpp"

#include <array>
#include <chrono>
#include <compare>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <stdexcept>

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

/// A device scans only memory that starts at a multiple of this.
constexpr std::uint64_t ScanAlignment = 16;

/// Work did not end in time. It may be waiting for the very thread that waits for it.
class StillRunning : public std::runtime_error {
public:
  StillRunning(const std::string &what, std::chrono::milliseconds timeout);
};

/// A capture now would disturb the application. Finding that out has cost it little.
class Obstructed : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// For as long as something is known to be stuck, each capture waits only this long.
constexpr std::chrono::milliseconds PatienceAfterTimeout{50};

/// The device that the calling thread launches on. It outlives every capture. But for obstacle(),
/// it is used with the gate closed.
class Device {
public:
  static constexpr std::size_t SlotSize = std::size_t{2} << 20;

  struct Scanned {
    std::vector<Digest> digests; ///< For each chunk.
    std::vector<Marks> marks;    ///< For each allocation of the table.
  };

  virtual ~Device() = default;
  /// Why a capture now would disturb the application, or null. It is asked before the gate is
  /// closed, and again after.
  [[nodiscard]] virtual const char *obstacle() const { return nullptr; }
  /// Waits for all submitted work.
  /// \throws StillRunning after the configured time, and Obstructed if it must not wait now.
  virtual void synchronize() = 0;

  /// How long the captured kernel ran, if that was measured. Call it once, when it has ended.
  virtual std::optional<std::chrono::nanoseconds> takeKernelTime() { return std::nullopt; }

  /// Copies the pieces to the host, one after the other, by the time that finishGather() returns.
  virtual void startGather(std::span<const Extent> pieces, char *destination) = 0;
  virtual void finishGather() {}
  void gather(std::span<const Extent> pieces, char *destination) {
    startGather(pieces, destination);
    finishGather();
  }
  /// Whether other threads may gather, and at the same time.
  [[nodiscard]] virtual bool isReadableByAnyThread() const { return false; }
  /// SlotSize bytes of host memory that the device copies to fastest. One index always gives the
  /// same memory.
  virtual char *slot(std::size_t index);

  /// Whether scan() may be given chunks of this part.
  virtual bool canScan(const Allocation & /*allocation*/, Extent /*part*/) { return false; }
  /// Digests the chunks and looks for pointers in them, on the device. Returns nothing if the
  /// device cannot do that now.
  virtual std::optional<Scanned> scan(std::span<const Extent> /*chunks*/,
                                      const PointerTable & /*table*/) {
    return std::nullopt;
  }

private:
  struct alignas(SlotSize) Slot {
    std::array<char, SlotSize> bytes;
  };
  std::vector<std::unique_ptr<Slot>> slots_;
};

struct GlobalVariable {
  std::string name;
  DeviceAddress address;
  std::uint64_t size;
};

/// A global whose contents decide whether a launch is replaced.
struct WatchedGlobal {
  /// The number that conditions know it by, as if it were an argument.
  std::size_t argument;
  std::string name;
  std::uint64_t size;
  bool isConstant;
};

/// A texture or a surface, which kernels know by its handle.
struct TextureObject {
  std::uint64_t handle = 0;
  bool isSurface = false;
  /// Where its texels are. If they lie in a CUDA array, only Device::gather knows these addresses.
  Extent memory{};
  bool isInArray = false;
  /// Its format, sizes and sampling as a record has them, and a hash of that.
  std::shared_ptr<const Json> description;
  std::uint64_t digest = 0;
  /// What it shows, if that cannot be recorded. Otherwise null.
  const char *obstacle = nullptr;
};

/// The live objects of those kinds that a kernel's code can use.
struct UsableTextures {
  /// Their handles ascend.
  std::vector<TextureObject> objects;
  /// The code is known to have instructions for each of these kinds.
  bool areNeeded = false;
};

/// What may keep a record from replaying in another process: a sentence for each kind.
using Hazards = std::map<std::string, std::string>;
/// The kind for a texture or a surface that cannot be recorded.
constexpr const char *ForeignTexture = "foreign-texture";

/// What a capture has found of a launch's memory.
struct Findings {
  std::span<const std::string> arguments;
  std::span<const GlobalVariable> globals;
  std::span<const Allocation> live;
  std::span<const Allocation> reached;

  /// An address just past a global counts too.
  [[nodiscard]] bool isInGlobal(DeviceAddress address) const;
};

/// Code from which a kernel can be compiled again, such as PTX.
struct PortableCode {
  std::string bytes;
  /// The extension of the file that it is saved in.
  std::string extension;
};

/// Where a launch has the argument of one parameter.
struct Parameter {
  std::size_t index;
  /// In a buffer that holds all arguments, if the vendor has such buffers.
  std::size_t offset;
  std::size_t size;
};

/// A launch that is about to be submitted. Only shape() and argument() are asked of every launch.
class Launch {
public:
  virtual ~Launch() = default;
  [[nodiscard]] virtual LaunchShape shape() const = 0;
  /// Whether a scope's kernel, which is not null, is the one being launched.
  [[nodiscard]] virtual bool isKernelOf(const runtime::Scope &scope) const = 0;
  [[nodiscard]] virtual std::vector<Parameter> parameters() const = 0;
  /// It may lack the padding at its end.
  [[nodiscard]] virtual std::string_view argument(const Parameter &parameter) const = 0;
  [[nodiscard]] std::vector<std::string> arguments() const;
  [[nodiscard]] virtual std::vector<GlobalVariable> globals() const = 0;
  /// What the kernel will find in it. It may wait for earlier work.
  /// \throws std::runtime_error with the reason why that cannot be known.
  [[nodiscard]] virtual std::string contentsOf(const WatchedGlobal &global) const = 0;
  [[nodiscard]] virtual UsableTextures textures() const { return {}; }
  /// The object that the kernel will find under this handle.
  /// \throws std::runtime_error with the reason why that cannot be known.
  [[nodiscard]] virtual std::optional<TextureObject> textureWith(std::uint64_t /*handle*/) const {
    return std::nullopt;
  }
  [[nodiscard]] virtual Hazards hazards(const Findings & /*findings*/) const { return {}; }
  [[nodiscard]] virtual std::shared_ptr<const PortableCode> portableCode() const { return nullptr; }
  /// Whatever else this vendor's replay needs: the instance's "Launch" object.
  [[nodiscard]] virtual Json details() const = 0;
};

} // namespace mneme::recorder
