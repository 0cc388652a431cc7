#include "recorder/cuda/code/ModuleRegistry.hpp"

#include <stdexcept>

namespace mneme::recorder::cuda {

void ModuleRegistry::loaded(Key key, std::string cubin) {
  Entry entry{.code = std::make_shared<CodeImage>(std::move(cubin))};
  const std::scoped_lock lock(mutex_);
  entries_[key] = std::move(entry);
}

void ModuleRegistry::attribute(Key key, CUmodule module) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end())
    found->second.module = module;
}

void ModuleRegistry::unloaded(Key key) {
  const std::scoped_lock lock(mutex_);
  entries_.erase(key);
}

void ModuleRegistry::contextDestroyed(CUcontext context) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [context](const auto &entry) { return entry.first.context == context; });
}

std::shared_ptr<const CodeImage> ModuleRegistry::codeOf(CUcontext context, CUmodule module,
                                                        std::string_view kernel) const {
  const std::scoped_lock lock(mutex_);
  for (CUmodule owner : {module, CUmodule{}}) {
    std::shared_ptr<const CodeImage> code;
    for (const auto &[key, entry] : entries_) {
      if (key.context != context || entry.module != owner || !entry.code->definesFunction(kernel))
        continue;
      if (code && code->bytes() != entry.code->bytes())
        throw std::runtime_error("several modules define a kernel of this name and cannot be told "
                                 "apart; record with CUDA_MODULE_LOADING=LAZY");
      code = entry.code;
    }
    if (code)
      return code;
  }
  throw std::runtime_error("CUPTI did not hand over the kernel's code");
}

} // namespace mneme::recorder::cuda
