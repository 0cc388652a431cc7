#pragma once

#include "binary/CodeImage.hpp"

#include <cuda.h>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

namespace mneme::recorder::cuda {

/// The cubins that the driver has loaded. CUPTI hands each over without its CUmodule, so the
/// adapter attributes a cubin to a module where it sees which call loaded it, and the rest are
/// told apart by the kernels that they define. Any thread may use it.
class ModuleRegistry {
public:
  struct Key {
    CUcontext context;
    std::uint32_t moduleId;

    auto operator<=>(const Key &) const = default;
  };

  void loaded(Key key, std::string cubin);
  void attribute(Key key, CUmodule module);
  void unloaded(Key key);
  void contextDestroyed(CUcontext context);

  /// \throws std::runtime_error rather than guess between different cubins.
  [[nodiscard]] std::shared_ptr<const CodeImage> codeOf(CUcontext context, CUmodule module,
                                                        std::string_view kernel) const;

private:
  struct Entry {
    std::shared_ptr<const CodeImage> code;
    CUmodule module = nullptr;
  };

  mutable std::mutex mutex_;
  std::map<Key, Entry> entries_;
};

} // namespace mneme::recorder::cuda
