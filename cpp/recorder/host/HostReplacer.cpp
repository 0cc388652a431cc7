#include "recorder/host/HostReplacer.hpp"

#include "runtime/ProcessWide.hpp"

#include <algorithm>
#include <cstring>
#include <dlfcn.h>
#include <link.h>

namespace mneme::recorder {
namespace {

/// Held by a launch that uses copies of variables, or variables of its own.
struct TurnTaking {
  std::mutex mutex;
};

host::Dim3 sizesOf(const std::array<std::uint32_t, 3> &sizes) {
  return {sizes[0], sizes[1], sizes[2]};
}

} // namespace

HostReplacement::HostReplacement(const Case &verified, std::span<const GlobalVariable> programs)
    : case_(&verified) {
  for (const SharedVariable &variable : verified.variables)
    addresses_.push_back(addressIn(programs, variable));
  if (!verified.file.empty())
    load();
}

void HostReplacement::load() {
  // Every symbol is bound now, since one that is missing later would end the program.
  void *handle = ::dlopen(case_->file.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  link_map *map = nullptr;
  if (handle == nullptr || ::dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void *>(&map)) != 0)
    throw std::runtime_error(::dlerror());
  const CodeImage code{std::string(SnapshotInput::open(case_->file).rest())};
  const auto find = [&](const std::string &name, std::uint64_t leastSize = 0) {
    const auto symbol = std::ranges::find(code.symbols(), name, &Symbol::name);
    if (symbol == code.symbols().end() || symbol->size < leastSize)
      throw std::runtime_error("its library does not define " + name);
    return map->l_addr + symbol->value;
  };
  std::array<std::uintptr_t, 2> entry{};
  if (case_->invoker.empty())
    std::memcpy(entry.data(), reinterpret_cast<const void *>(find(case_->symbol, sizeof entry)),
                sizeof entry);
  else
    entry = {find(case_->symbol), find(case_->invoker)};
  kernel_ = reinterpret_cast<host::detail::AnyKernel>(entry[0]);
  invoker_ = reinterpret_cast<host::detail::Invoker>(entry[1]);
  for (std::size_t at = 0; at < addresses_.size(); ++at) {
    const SharedVariable &variable = case_->variables[at];
    if (variable.copy.empty())
      continue;
    auto *own = reinterpret_cast<char *>(find(variable.copy, variable.size));
    copies_.push_back({.programs = reinterpret_cast<char *>(addresses_[at]),
                       .own = own,
                       .initial = {own, variable.size},
                       .atLaunch = {own, variable.size}});
  }
}

void HostReplacement::copyIn() {
  for (Copy &copy : copies_) {
    std::memcpy(copy.atLaunch.data(), copy.programs, copy.atLaunch.size());
    std::ranges::copy(copy.atLaunch, copy.own);
  }
}

// Other threads of the program may have written other bytes meanwhile, and those must stay.
void HostReplacement::copyOut() {
  for (const Copy &copy : copies_) {
    for (std::size_t at = 0; at < copy.atLaunch.size(); ++at)
      if (copy.own[at] != copy.atLaunch[at])
        copy.programs[at] = copy.own[at];
    std::ranges::copy(copy.initial, copy.own);
  }
}

void HostReplacement::run(const host::detail::Launch &original,
                          const OriginalArguments &arguments) {
  host::detail::Launch launch = original;
  const LaunchShape shape = case_->shapeFor(arguments);
  launch.grid = sizesOf(shape.grid);
  launch.block = sizesOf(shape.block);
  if (kernel_ != nullptr) {
    launch.kernel = kernel_;
    launch.invoker = invoker_;
  }
  Arguments own;
  if (!case_->keepsArguments) {
    own.arrange(case_->operands, arguments, addresses_);
    launch.arguments = own.pointers();
  }
  std::unique_lock turn(runtime::processWide<TurnTaking>().mutex, std::defer_lock);
  if (case_->hasState || !copies_.empty())
    turn.lock();
  copyIn();
  try {
    runtime::execute(launch);
  } catch (...) {
    copyOut();
    throw;
  }
  copyOut();
}

HostReplacer::Outcome HostReplacer::decide(const Kernel &kernel, const Launch &launch,
                                           std::uint64_t library) {
  Decision decision = kernel.candidates->decide(launch, {});
  if (decision.chosen == nullptr)
    return {.decision = decision};
  const std::scoped_lock lock(mutex_);
  const auto [entry, isNew] = loaded_.try_emplace({decision.chosen, library});
  Loaded &loaded = entry->second;
  try {
    if (isNew)
      loaded.replacement = std::make_unique<HostReplacement>(*decision.chosen, launch.globals());
  } catch (const std::exception &error) {
    loaded.failures = &replacements_->cannotLoad(*decision.replacement, error.what());
  }
  if (!loaded.replacement)
    decision = {.replacement = decision.replacement, .chosen = nullptr, .counter = loaded.failures};
  return {.decision = decision, .replacement = loaded.replacement.get()};
}

} // namespace mneme::recorder
