#include "recorder/store/Journal.hpp"

#include "binary/Hash.hpp"
#include "recorder/store/Files.hpp"
#include "snapshot/FileDescriptor.hpp"

#include <nlohmann/json.hpp>

namespace mneme::recorder {
namespace {

namespace fs = std::filesystem;

constexpr int SchemaOfKernel = 1;
constexpr int SchemaOfSequence = 2;

std::string codePath(std::uint64_t hash, const std::string &extension) {
  return "mneme-code/" + std::to_string(hash) + extension;
}

std::string codePath(const KernelIdentity &kernel) {
  return codePath(kernel.code->hash(), kernel.vendor == DeviceVendors::CUDA ? ".cubin" : ".so");
}

/// It is named after the machine code, whose hash is already known.
std::string codePath(const KernelIdentity &kernel, const PortableCode &portable) {
  return codePath(kernel.code->hash(), portable.extension);
}

Json describe(const KernelIdentity &kernel, std::size_t argumentCount) {
  Json fields{{"SchemaVersion", kernel.code ? SchemaOfKernel : SchemaOfSequence},
              {"StaticHash", kernel.staticHash},
              {"KernelName", kernel.name},
              {"DemangledName", kernel.demangledName},
              {"Vendor", kernel.vendor == DeviceVendors::CUDA ? "cuda" : "host"}};
  if (!kernel.code)
    return fields;
  Json names = Json::array();
  while (names.size() < argumentCount)
    names.push_back("arg" + std::to_string(names.size()));
  fields.update({{"Modules", Json::array({codePath(kernel)})},
                 {"ArgNames", names},
                 {"Specializations", std::vector<bool>(argumentCount, false)}});
  return fields;
}

std::uint64_t hashOf(const Configuration &configuration) {
  Hash hash;
  for (const auto &dimensions : {configuration.shape.grid, configuration.shape.block})
    for (const std::uint32_t extent : dimensions)
      hash.add(extent);
  hash.add(configuration.shape.sharedBytes).add(configuration.ruleChanges);
  return (configuration.scalars != 0 ? hash.add(configuration.scalars) : hash).value();
}

/// Removes a file again, unless keep() is called.
class NewFile {
public:
  explicit NewFile(fs::path path) : path_(std::move(path)) {}
  NewFile(const NewFile &) = delete;
  NewFile &operator=(const NewFile &) = delete;
  ~NewFile() {
    if (!path_.empty())
      ::unlink(path_.c_str());
  }

  void keep() { path_.clear(); }

private:
  fs::path path_;
};

} // namespace

Journal::Journal(fs::path directory, const Config &config, std::string scratchPrefix)
    : directory_(std::move(directory)), config_(&config), scratchPrefix_(std::move(scratchPrefix)) {
}

std::string Journal::freshSnapshotPath() const {
  std::string path = scratchPrefix_ + ".snapshot";
  fs::remove(path);
  return path;
}

// Not every file system can rename without replacing, so an empty file takes the name first.
std::string Journal::adoptSnapshot(const char *role, const KernelIdentity &kernel,
                                   std::uint64_t id) const {
  const std::string base = std::string("DeviceState.") + role + "." +
                           std::to_string(kernel.staticHash) + "." + std::to_string(id);
  std::string name = base + ".mneme";
  for (int suffix = 1;; ++suffix) {
    if (const int file = openPrivately(directory_ / name, O_WRONLY | O_CREAT | O_EXCL); file >= 0) {
      ::close(file);
      break;
    }
    if (errno != EEXIST)
      throwErrno("cannot create a snapshot in " + directory_.string());
    name = base + "." + std::to_string(suffix) + ".mneme";
  }
  NewFile placeholder(directory_ / name);
  fs::rename(scratchPrefix_ + ".snapshot", directory_ / name);
  placeholder.keep();
  return name;
}

std::uint64_t Journal::saveCode(const KernelIdentity &kernel, const PortableCode *portable) const {
  const auto save = [this](const std::string &name, std::string_view bytes) -> std::uint64_t {
    if (fs::exists(directory_ / name))
      return 0;
    config_->reserve.expectRoomFor(bytes.size());
    replaceFile(directory_ / name, bytes, scratchPrefix_ + ".scratch");
    return bytes.size();
  };
  return (kernel.code ? save(codePath(kernel), kernel.code->bytes()) : 0) +
         (portable != nullptr ? save(codePath(kernel, *portable), portable->bytes) : 0);
}

Json Journal::describeStep(const KernelIdentity &kernel) {
  return {{"KernelName", kernel.name},
          {"DemangledName", kernel.demangledName},
          {"Modules", Json::array({codePath(kernel)})}};
}

fs::path Journal::newEntryPath(const KernelIdentity &kernel, const char *kind) const {
  return directory_ / (std::to_string(kernel.staticHash) + ".journal") / (timedName() + kind);
}

void Journal::write(const fs::path &path, const Json &entry) const {
  replaceFile(path, entry.dump(-1, ' ', false, Json::error_handler_t::replace),
              scratchPrefix_ + ".scratch");
}

Journal::Instance Journal::begin(const KernelIdentity &kernel, const PortableCode *portable,
                                 const Selector::Claim &claim, const Json &fields) {
  createPrivateDirectories(directory_);
  Instance instance;
  const std::uint64_t configuration = instance.id = hashOf(claim.configuration);
  // This is the key that python/mneme/records/journal.py gives it, unless other processes take it.
  if (recorded_.contains({kernel.staticHash, configuration}))
    instance.id = Hash().add(configuration).add(claim.launchNumber).add(std::uint64_t{0}).value();
  instance.prologue = adoptSnapshot("prologue", kernel, instance.id);
  NewFile prologue(directory_ / instance.prologue);

  Json entry{{"Kernel", describe(kernel, fields["Args"].size())},
             {"Configuration", configuration},
             {"Instance", fields}};
  if (portable != nullptr)
    entry["Kernel"]["PTX"] = codePath(kernel, *portable);
  entry["Instance"].update({{"Prologue", instance.prologue},
                            {"Epilogue", nullptr},
                            {"Incomplete", "the program ended before the kernel did"},
                            {"Occurrences", 1},
                            {"LaunchNumber", claim.launchNumber},
                            {"RunId", config_->runId},
                            {"RunStarted", config_->runStarted}});
  instance.bytes = fs::file_size(directory_ / instance.prologue) + saveCode(kernel, portable);
  instance.entryPath = newEntryPath(kernel, ".begun");
  write(instance.entryPath, entry);
  prologue.keep();
  instance.entry = std::make_shared<const Json>(std::move(entry));
  recorded_.emplace(kernel.staticHash, configuration);
  return instance;
}

void Journal::end(const Instance &instance, const Json &entry) const {
  write(fs::path(instance.entryPath).replace_extension(".ended"), entry);
  ::unlink(instance.entryPath.c_str());
}

void Journal::complete(const KernelIdentity &kernel, const Instance &instance,
                       const Json &fields) const {
  if (!fs::exists(directory_ / instance.prologue))
    throw std::runtime_error("its record was removed while the kernel ran");
  const std::string name = adoptSnapshot("epilogue", kernel, instance.id);
  NewFile epilogue(directory_ / name);
  Json entry = *instance.entry;
  entry["Instance"]["Epilogue"] = name;
  entry["Instance"].erase("Incomplete");
  entry["Instance"].update(fields);
  end(instance, entry);
  epilogue.keep();
}

void Journal::abandon(const Instance &instance, const std::string &why) const {
  Json entry = *instance.entry;
  entry["Instance"]["Incomplete"] = why;
  end(instance, entry);
}

void Journal::remove(const Instance &instance) const {
  fs::remove(instance.entryPath);
  ::rmdir(instance.entryPath.parent_path().c_str()); // Unless it has other entries.
  fs::remove(directory_ / instance.prologue);
}

void Journal::addCounts(const KernelIdentity &kernel, std::uint64_t launches,
                        const std::map<std::string, std::uint64_t> &occurrences,
                        const Changes &changes) const {
  write(newEntryPath(kernel, ".counts"), {{"RunId", config_->runId},
                                          {"Launches", launches},
                                          {"Occurrences", occurrences},
                                          {"ChangedArguments", changes.arguments},
                                          {"ChangedShape", changes.shape}});
}

} // namespace mneme::recorder
