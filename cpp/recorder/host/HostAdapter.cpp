#include "recorder/host/HostAdapter.hpp"

#include <algorithm>
#include <dlfcn.h>
#include <nlohmann/json.hpp>
#include <set>
#include <sys/utsname.h>

namespace mneme::recorder {
namespace {

/// A larger global is taken for an array of data.
constexpr std::uint64_t LargestSearchedGlobal = std::uint64_t{64} << 10;

/// Set while this thread runs a kernel, and so is inside the gate or holds it closed.
thread_local bool insideKernel = false;
/// Set from a release inside a kernel until its launch ends.
thread_local bool releasedByKernel = false;

/// A thread's launches follow each other, as those of a stream do.
const void *streamOfThread() { return &insideKernel; }

template <class Function> const void *codeOf(Function function) {
  return reinterpret_cast<const void *>(function);
}

/// The toolchain's own variables hold pointers that only this process can use.
bool isProgramVariable(const Symbol &symbol) {
  constexpr std::array<std::string_view, 4> Toolchain{"__", "completed.", "DW.ref.", "_ZSt"};
  return !symbol.isFunction && symbol.size != 0 &&
         (symbol.section == ".data" || symbol.section == ".bss") &&
         std::ranges::none_of(Toolchain,
                              [&](auto prefix) { return symbol.name.starts_with(prefix); });
}

/// A library's variables by name. Static ones of different files may share a name, and then get
/// their offset added to it.
std::map<std::string, Symbol> variablesOf(const CodeImage &library) {
  std::map<std::string, Symbol> variables;
  std::set<std::uint64_t> offsets;
  for (const Symbol &symbol : library.symbols()) {
    if (!isProgramVariable(symbol) || !offsets.insert(symbol.value).second)
      continue;
    if (!variables.emplace(symbol.name, symbol).second)
      variables.emplace(std::string(symbol.name) + "@" + std::to_string(symbol.value), symbol);
  }
  return variables;
}

LaunchShape shapeOf(const host::detail::Launch &launch) {
  const host::Dim3 grid = launch.grid;
  const host::Dim3 block = launch.block;
  return {.grid = {grid.x, grid.y, grid.z}, .block = {block.x, block.y, block.z}, .sharedBytes = 0};
}

template <class Work> std::chrono::nanoseconds timeOf(const Work &work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::steady_clock::now() - start;
}

class HostLaunch final : public Launch {
public:
  /// \param bias What the loader added to the addresses of the kernel's library.
  HostLaunch(const host::detail::Launch &launch, std::uint64_t bias, const CodeImage &code)
      : launch_(&launch), bias_(bias), code_(&code) {}

  [[nodiscard]] LaunchShape shape() const override { return shapeOf(*launch_); }

  [[nodiscard]] bool isKernelOf(const runtime::Scope &scope) const override {
    return scope.kernel == codeOf(launch_->kernel);
  }

  [[nodiscard]] std::vector<Parameter> parameters() const override {
    std::vector<Parameter> parameters;
    parameters.reserve(launch_->argumentCount);
    for (std::size_t index = 0; index < launch_->argumentCount; ++index)
      parameters.push_back({.index = index, .offset = 0, .size = launch_->argumentSizes[index]});
    return parameters;
  }

  [[nodiscard]] std::string_view argument(const Parameter &parameter) const override {
    return {static_cast<const char *>(launch_->arguments[parameter.index]), parameter.size};
  }

  [[nodiscard]] std::vector<GlobalVariable> globals() const override {
    std::vector<GlobalVariable> globals;
    for (const auto &[name, symbol] : variablesOf(*code_)) {
      // An executable that uses an exported variable holds the copy that everyone uses.
      const void *moved = symbol.isExported ? ::dlsym(RTLD_DEFAULT, name.c_str()) : nullptr;
      globals.push_back(
          {.name = name,
           .address = moved != nullptr ? addressOf(moved) : DeviceAddress{bias_ + symbol.value},
           .size = symbol.size});
    }
    return globals;
  }

  [[nodiscard]] std::string contentsOf(const WatchedGlobal &global) const override {
    const SharedVariable named{.name = global.name, .size = global.size, .copy = {}, .patches = {}};
    return {reinterpret_cast<const char *>(addressIn(globals(), named)), global.size};
  }

  /// Replay loads the library at another address, and moves only the pointers to its variables.
  [[nodiscard]] Hazards hazards(const Findings &findings) const override {
    std::uint64_t size = 0;
    for (const Symbol &symbol : code_->symbols())
      size = std::max(size, symbol.value + symbol.size);
    Hazards found;
    const auto search = [&](const std::string &holder, std::string_view bytes) {
      std::uint64_t word = 0;
      for (; bytes.size() >= sizeof word; bytes.remove_prefix(sizeof word)) {
        bytes.copy(reinterpret_cast<char *>(&word), sizeof word);
        if (word - bias_ < size && !findings.isInGlobal(DeviceAddress{word}))
          found.emplace("library", holder + " points to a constant or a function of the kernel's "
                                            "library, which replay loads at another address");
      }
    };
    for (std::size_t index = 0; index < findings.arguments.size(); ++index)
      search("argument " + std::to_string(index), findings.arguments[index]);
    for (const GlobalVariable &global : findings.globals)
      if (global.size <= LargestSearchedGlobal)
        search("the global " + demangle(global.name),
               {reinterpret_cast<const char *>(toInteger(global.address)), global.size});
    return found;
  }

  [[nodiscard]] Json details() const override {
    Json offsets = Json::object();
    for (const auto &[name, symbol] : variablesOf(*code_))
      offsets[name] = symbol.value;
    utsname system{};
    ::uname(&system);
    return {{"Architecture", std::string(system.machine)},
            {"KernelOffset", toInteger(addressOf(codeOf(launch_->kernel))) - bias_},
            {"InvokerOffset", toInteger(addressOf(codeOf(launch_->invoker))) - bias_},
            {"GlobalOffsets", offsets}};
  }

private:
  const host::detail::Launch *launch_;
  std::uint64_t bias_;
  const CodeImage *code_;
};

} // namespace

void HostAdapter::Memory::startGather(std::span<const Extent> pieces, char *destination) {
  for (const Extent piece : pieces)
    destination = std::copy_n(reinterpret_cast<const char *>(toInteger(piece.begin)), piece.size(),
                              destination);
}

void HostAdapter::allocated(DeviceAddress address, std::uint64_t size) {
  recorder_->allocations().add(
      {.extent = {.begin = address, .end = address + size}, .kind = MemoryKind::Host});
}

void HostAdapter::releasing(DeviceAddress address) {
  const std::optional<Allocation> allocation = recorder_->allocations().startingAt(address);
  if (Sequences *sequences = recorder_->sequences();
      sequences != nullptr && allocation && !insideKernel)
    sequences->noteFreeing(allocation->extent);
  if (insideKernel)
    releasedByKernel = true;
  else
    recorder_->gate().enter();
  if (allocation)
    recorder_->allocations().remove(*allocation);
  if (!insideKernel)
    recorder_->gate().leave();
}

Kernel &HostAdapter::kernelAt(const LoadedObject &object, const void *function) {
  const std::scoped_lock lock(mutex_);
  Library &library = libraries_[object];
  if (!library.code)
    library.code = readMappedFile(function);
  const std::uint64_t offset = object.offsetOf(function);
  Kernel *&kernel = library.kernels[offset];
  if (kernel == nullptr) {
    std::string name(library.code->functionAt(offset));
    const auto namesakes = std::ranges::count(library.code->symbols(), name, &Symbol::name);
    // A stripped library has no names, and static functions may share one.
    if (namesakes != 1)
      name = (name.empty() ? "kernel" : name) + "." + std::to_string(offset);
    kernel = &recorder_->kernel(DeviceVendors::Host, name, library.code);
  }
  return *kernel;
}

HostAdapter::Start HostAdapter::start(const host::detail::Launch &launch) noexcept {
  try {
    const auto library = LoadedObject::containing(codeOf(launch.kernel));
    constexpr const char *Misplaced = "a host kernel and its launch must be in one shared library";
    if (!library)
      throw std::runtime_error(Misplaced);
    Kernel &kernel = kernelAt(*library, codeOf(launch.kernel));
    if (library->name.empty() || library != LoadedObject::containing(codeOf(launch.invoker))) {
      recorder_->dropByName(kernel.identity.name, Misplaced);
      return {};
    }
    const HostLaunch original(launch, library->bias, *kernel.identity.code);
    Start started;
    started.timed = recorder_->config().timesKernels ? &kernel : nullptr;
    if (Sequences *sequences = recorder_->sequences()) {
      started.step =
          sequences->begin(Step(kernel, original), {.vendor = DeviceVendors::Host,
                                                    .device = &memory_,
                                                    .context = nullptr,
                                                    .stream = streamOfThread(),
                                                    .revisit = [](const auto &work) { work(); }});
      return started;
    }
    std::optional<Sample> sample;
    if (kernel.candidates) {
      const HostReplacer::Outcome outcome = replacer_.decide(kernel, original, library->bias);
      if (outcome.replacement != nullptr)
        started.replacement = [&launch, &kernel, original, loaded = outcome.replacement] {
          loaded->run(launch, kernel.candidates->argumentsOf(original));
        };
      sample = recorder_->replacements().count(outcome.decision);
    }
    started.capture = recorder_->beginCapture(kernel, original, memory_, sample);
    return started;
  } catch (const std::exception &error) {
    recorder_->report().dropped("a launch", error.what());
    return {};
  }
}

void HostAdapter::survey(const host::detail::Launch &launch) {
  const std::chrono::nanoseconds taken = timeOf([&] { runtime::execute(launch); });
  try {
    if (const auto object = LoadedObject::containing(codeOf(launch.kernel))) {
      Kernel &kernel = kernelAt(*object, codeOf(launch.kernel));
      const HostLaunch described(launch, object->bias, *kernel.identity.code);
      recorder_->survey().ran(kernel.identity.name, shapeOf(launch),
                              recorder_->countInSurvey(kernel, described, streamOfThread()), taken);
    }
  } catch (const std::exception &error) {
    recorder_->report().problem(std::string("a launch is not counted: ") + error.what());
  }
}

void HostAdapter::countTime(const Kernel &kernel, const host::detail::Launch &launch,
                            std::chrono::nanoseconds taken) noexcept {
  try {
    recorder_->survey().ran(kernel.identity.name, shapeOf(launch), 0, taken);
  } catch (const std::exception &error) {
    recorder_->report().problem(std::string("a launch is not timed: ") + error.what());
  }
}

void HostAdapter::launch(const host::detail::Launch &launch) {
  if (insideKernel) { // Part of the enclosing kernel's work.
    HostReplacement::runNested(launch);
    return;
  }
  if (recorder_->config().survey) {
    survey(launch);
    return;
  }
  auto [capture, step, replacement, timed] = start(launch);
  const auto run = [&] { replacement ? replacement() : runtime::execute(launch); };
  if (!capture && !step)
    recorder_->gate().enter();
  const auto end = [&](Recorder::Outcome outcome) {
    insideKernel = false;
    if (capture)
      recorder_->endCapture(std::move(capture), outcome);
    else if (step)
      std::exchange(step, nullptr)->end(outcome);
    else
      recorder_->gate().leave();
    releasedByKernel = false;
  };
  insideKernel = true;
  try {
    if (capture)
      memory_.kernelTime = timeOf(run);
    else if (timed != nullptr)
      countTime(*timed, launch, timeOf(run));
    else
      run();
  } catch (...) {
    end(Recorder::Outcome::Threw);
    throw;
  }
  end(releasedByKernel ? Recorder::Outcome::ReleasedMemory : Recorder::Outcome::Submitted);
}

} // namespace mneme::recorder
