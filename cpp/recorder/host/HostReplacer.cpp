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

/// The launcher that this thread is in, and whether that has launched a kernel.
thread_local WatchedLauncher *callingLauncher = nullptr;
thread_local bool hasLaunched = false;

std::uint64_t biasOfLibrary(const std::string &file) {
  // Every symbol is bound now, since one that is missing later would end the program.
  void *handle = ::dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  link_map *map = nullptr;
  if (handle == nullptr || ::dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void *>(&map)) != 0)
    throw std::runtime_error(::dlerror());
  return map->l_addr;
}

/// The scratch of one launch.
class HostScratch {
public:
  std::uint64_t allocate(std::size_t size, bool isZeroed) {
    constexpr std::size_t Alignment = 256;
    void *block = std::aligned_alloc(Alignment, size + Alignment - (size % Alignment));
    if (block == nullptr)
      throw std::runtime_error("there is no memory for its scratch");
    blocks_.emplace_back(block, std::free);
    std::memset(block, 0, isZeroed ? size : 0);
    return reinterpret_cast<std::uintptr_t>(block);
  }

private:
  std::vector<std::shared_ptr<void>> blocks_;
};

} // namespace

HostReplacement::HostReplacement(Recorder &recorder, const Decision &decision,
                                 std::span<const GlobalVariable> programs)
    : recorder_(&recorder), replacement_(decision.replacement), case_(decision.chosen) {
  for (const SharedVariable &variable : case_->variables)
    addresses_.push_back(addressIn(programs, variable));
  if (!case_->file.empty())
    load();
}

void HostReplacement::load() {
  if (case_->isLauncher)
    launcher_ = new WatchedLauncher(*case_, recorder_->config());
  const std::uint64_t bias = launcher_ != nullptr ? launcher_->bias() : biasOfLibrary(case_->file);
  const CodeImage code{std::string(SnapshotInput::open(case_->file).rest())};
  const auto find = [&](const std::string &name, std::uint64_t leastSize = 0) {
    const auto symbol = std::ranges::find(code.symbols(), name, &Symbol::name);
    if (symbol == code.symbols().end() || symbol->size < leastSize)
      throw std::runtime_error("its library does not define " + name);
    return bias + symbol->value;
  };
  std::array<std::uintptr_t, 2> entry{};
  if (launcher_ == nullptr && case_->invoker.empty())
    std::memcpy(entry.data(), reinterpret_cast<const void *>(find(case_->symbol, sizeof entry)),
                sizeof entry);
  else if (launcher_ == nullptr)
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

void HostReplacement::runNested(const host::detail::Launch &launch) {
  WatchedLauncher *launcher = std::exchange(callingLauncher, nullptr);
  if (launcher == nullptr) {
    runtime::execute(launch);
    return;
  }
  hasLaunched = true;
  launcher->startWaiting();
  const std::shared_ptr<void> resume(nullptr, [&](void *) {
    callingLauncher = launcher;
    launcher->stopWaiting();
  });
  runtime::execute(launch);
}

Ending HostReplacement::callLauncher(const void *const *arguments) {
  const std::scoped_lock turn(launcher_->turn);
  callingLauncher = launcher_;
  hasLaunched = false;
  const std::optional<Launcher::Failure> failure = launcher_->call(arguments, nullptr);
  callingLauncher = nullptr;
  if (!failure)
    return Ending::Done;
  return recorder_->replacements().failed(*replacement_, "the launcher " + failure->deed,
                                          hasLaunched);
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
  HostScratch scratch;
  try {
    if (!case_->keepsArguments) {
      own.arrange(case_->operands, arguments, addresses_,
                  std::bind_front(&HostScratch::allocate, &scratch));
      launch.arguments = own.pointers();
    }
  } catch (const std::exception &error) {
    recorder_->replacements().failed(*replacement_, error.what(), false);
    runtime::execute(original);
    return;
  }
  std::unique_lock turn(runtime::processWide<TurnTaking>().mutex, std::defer_lock);
  if (case_->hasState || !copies_.empty())
    turn.lock();
  copyIn();
  Ending ending = Ending::Done;
  try {
    if (launcher_ != nullptr)
      ending = callLauncher(launch.arguments);
    else
      runtime::execute(launch);
  } catch (...) {
    copyOut();
    throw;
  }
  if (ending == Ending::Declined) // What it has written to its copies is dropped.
    for (const Copy &copy : copies_)
      std::ranges::copy(copy.atLaunch, copy.own);
  copyOut();
  if (ending == Ending::Declined)
    runtime::execute(original);
  if (ending == Ending::Broken)
    throw std::runtime_error("mneme: the replacement of " + replacement_->title + " has failed");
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
      loaded.replacement =
          std::make_unique<HostReplacement>(*recorder_, decision, launch.globals());
  } catch (const std::exception &error) {
    loaded.failures = &recorder_->replacements().cannotLoad(*decision.replacement, error.what());
  }
  if (!loaded.replacement)
    decision = {.replacement = decision.replacement, .chosen = nullptr, .counter = loaded.failures};
  return {.decision = decision, .replacement = loaded.replacement.get()};
}

} // namespace mneme::recorder
