#include "recorder/store/RecordDatabase.hpp"

#include "binary/Hash.hpp"
#include "recorder/store/Files.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace mneme::recorder {
namespace {

namespace fs = std::filesystem;

constexpr int SchemaVersion = 1;

std::string codePath(std::uint64_t hash, const std::string &extension) {
  return "mneme-code/" + std::to_string(hash) + extension;
}

std::string codePath(const KernelIdentity &kernel) {
  return codePath(kernel.code->hash(), kernel.vendor == DeviceVendors::CUDA ? ".cubin" : ".so");
}

Json newRecord(const KernelIdentity &kernel, std::size_t argumentCount) {
  Json names = Json::array();
  while (names.size() < argumentCount)
    names.push_back("arg" + std::to_string(names.size()));
  return {{"SchemaVersion", SchemaVersion},
          {"StaticHash", kernel.staticHash},
          {"KernelName", kernel.name},
          {"DemangledName", kernel.demangledName},
          {"Vendor", kernel.vendor == DeviceVendors::CUDA ? "cuda" : "host"},
          {"Modules", Json::array({codePath(kernel)})},
          {"ArgNames", names},
          {"Specializations", std::vector<bool>(argumentCount, false)},
          {"TotalLaunches", 0},
          {"instances", Json::object()}};
}

std::uint64_t hashOf(const Configuration &configuration) {
  Hash hash;
  for (const auto &dimensions : {configuration.shape.grid, configuration.shape.block})
    for (const std::uint32_t extent : dimensions)
      hash.add(extent);
  return hash.add(configuration.shape.sharedBytes).add(configuration.ruleChanges).value();
}

/// Whether the instance under `key` has the id `id`, or will once the run has ended.
bool answersTo(const std::string &key, const Json &instance, std::uint64_t id) {
  return instance.value("Replaces", key) == std::to_string(id);
}

} // namespace

/// One kernel's JSON, read and changed under the lock.
class RecordDatabase::Edit {
public:
  Edit(const RecordDatabase &database, const KernelIdentity &kernel)
      : database_(&database), lock_(FileLock::Records, database.directory_),
        stem_(std::to_string(kernel.staticHash)), path_(database.directory_ / (stem_ + ".json")) {
    if (!fs::exists(path_))
      return;
    record = Json::parse(SnapshotInput::open(path_).rest(), nullptr, false);
    if (!record.is_object() || record.value("SchemaVersion", 0) != SchemaVersion ||
        !record["instances"].is_object())
      throw std::runtime_error(path_.string() + " is damaged or comes from another release; move "
                                                "it away, or record into another directory");
  }
  Edit(const Edit &) = delete;
  Edit &operator=(const Edit &) = delete;
  ~Edit() { removeAll(added_); }

  Json &instances() { return record["instances"]; }

  Json &instance(std::uint64_t key) {
    if (!record.is_object() || !instances().contains(std::to_string(key)))
      throw std::runtime_error("its record was removed while the kernel ran");
    return instances()[std::to_string(key)];
  }

  [[nodiscard]] bool isOfThisRun(const Json &entry) const {
    return entry.value("RunId", "") == database_->runId_;
  }

  /// Moves the finished snapshot to a name that is free, and returns that name.
  std::string adoptSnapshot(const char *role, std::uint64_t id) {
    const std::string base =
        std::string("DeviceState.") + role + "." + stem_ + "." + std::to_string(id);
    std::string name = base + ".mneme";
    for (int suffix = 1; fs::exists(fs::symlink_status(database_->directory_ / name)); ++suffix)
      name = base + "." + std::to_string(suffix) + ".mneme";
    fs::rename(database_->scratchPrefix_ + ".snapshot", database_->directory_ / name);
    added_.push_back(name);
    return name;
  }

  /// Removes an instance. Its files are deleted once the change is committed.
  void drop(const std::string &key) {
    for (const char *role : {"Prologue", "Epilogue"})
      if (const Json &name = instances()[key][role]; name.is_string())
        dropped_.push_back(name);
    instances().erase(key);
  }

  void commit() {
    if (instances().empty())
      fs::remove(path_);
    else
      replaceFile(path_, record.dump(2, ' ', false, Json::error_handler_t::replace) + "\n",
                  database_->scratchPrefix_ + ".scratch");
    added_.clear();
    removeAll(dropped_);
  }

  Json record;

private:
  /// The names may come from someone else's JSON, so only snapshots in this directory go.
  void removeAll(const std::vector<std::string> &names) const {
    std::error_code ignored;
    for (const std::string &name : names)
      if (name.starts_with("DeviceState.") && name.find('/') == std::string::npos)
        fs::remove(database_->directory_ / name, ignored);
  }

  const RecordDatabase *database_;
  FileLock lock_;
  std::string stem_;
  fs::path path_;
  std::vector<std::string> added_;
  std::vector<std::string> dropped_;
};

RecordDatabase::RecordDatabase(fs::path directory, std::string runId, std::string scratchPrefix)
    : directory_(std::move(directory)), runId_(std::move(runId)),
      scratchPrefix_(std::move(scratchPrefix)) {}

std::string RecordDatabase::freshSnapshotPath() const {
  std::string path = scratchPrefix_ + ".snapshot";
  fs::remove(path);
  return path;
}

std::uint64_t RecordDatabase::saveCode(const std::string &name, std::string_view bytes) const {
  const fs::path path = directory_ / name;
  if (fs::exists(path))
    return 0;
  fs::create_directories(path.parent_path());
  replaceFile(path, bytes, scratchPrefix_ + ".scratch");
  return bytes.size();
}

RecordDatabase::Instance RecordDatabase::add(const KernelIdentity &kernel,
                                             const PortableCode *portable,
                                             const Selector::Claim &claim,
                                             std::size_t argumentCount, const Json &fields) {
  fs::create_directories(directory_);
  Edit edit(*this, kernel);
  if (edit.record.is_null())
    edit.record = newRecord(kernel, argumentCount);
  if (!edit.isOfThisRun(edit.record))
    edit.record.update({{"RunId", runId_}, {"TotalLaunches", 0}});

  const auto takenInThisRun = [&](std::uint64_t id) {
    for (const auto &[key, other] : edit.instances().items())
      if (edit.isOfThisRun(other) && answersTo(key, other, id))
        return true;
    return false;
  };
  const std::uint64_t plainId = hashOf(claim.configuration);
  Instance instance{.id = plainId};
  // Processes are told apart by their order of arrival, which unlike a pid is stable between runs.
  for (std::uint64_t process = 0; takenInThisRun(instance.id); ++process)
    instance.id = Hash().add(plainId).add(claim.launchNumber).add(process).value();

  Json entry = fields;
  instance.pendingId = instance.id;
  if (edit.instances().contains(std::to_string(instance.id))) {
    instance.pendingId = Hash().add(instance.id).add(runId_).value();
    entry["Replaces"] = std::to_string(instance.id);
  }
  const std::string prologue = edit.adoptSnapshot("prologue", instance.id);
  entry.update({{"Prologue", prologue},
                {"Epilogue", nullptr},
                {"Incomplete", "the program ended before the kernel did"},
                {"Occurrences", 1},
                {"LaunchNumber", claim.launchNumber},
                {"RunId", runId_}});
  instance.bytes = fs::file_size(directory_ / prologue);

  instance.bytes += saveCode(codePath(kernel), kernel.code->bytes());
  if (portable != nullptr) {
    // Named after the machine code, whose hash is already known.
    const std::string name = codePath(kernel.code->hash(), portable->extension);
    instance.bytes += saveCode(name, portable->bytes);
    edit.record["PTX"] = name;
  }
  edit.instances()[std::to_string(instance.pendingId)] = std::move(entry);
  edit.commit();
  return instance;
}

void RecordDatabase::complete(const KernelIdentity &kernel, const Instance &instance,
                              std::optional<std::chrono::nanoseconds> kernelTime) {
  Edit edit(*this, kernel);
  Json &entry = edit.instance(instance.pendingId);
  entry["Epilogue"] = edit.adoptSnapshot("epilogue", instance.id);
  entry.erase("Incomplete");
  if (kernelTime)
    entry["Nanoseconds"] = kernelTime->count();
  edit.commit();
}

void RecordDatabase::abandon(const KernelIdentity &kernel, const Instance &instance,
                             const std::string &why) {
  Edit edit(*this, kernel);
  edit.instance(instance.pendingId)["Incomplete"] = why;
  edit.commit();
}

void RecordDatabase::remove(const KernelIdentity &kernel, const Instance &instance) {
  Edit edit(*this, kernel);
  edit.drop(std::to_string(instance.pendingId));
  edit.commit();
}

void RecordDatabase::addCounts(const KernelIdentity &kernel, std::uint64_t launches,
                               const std::map<std::uint64_t, std::uint64_t> &occurrences,
                               const Changes &changes) {
  Edit edit(*this, kernel);
  if (edit.record.is_null() || !edit.isOfThisRun(edit.record))
    return;
  edit.record["TotalLaunches"] = edit.record.value("TotalLaunches", std::uint64_t{0}) + launches;
  // Instances of earlier runs may stay, so what changed in those runs is kept too.
  auto changed = edit.record.value("ChangedArguments", std::set<std::size_t>());
  changed.insert(changes.arguments.begin(), changes.arguments.end());
  edit.record["ChangedArguments"] = changed;
  edit.record["ChangedShape"] = edit.record.value("ChangedShape", false) || changes.shape;
  for (const auto &[id, count] : occurrences)
    for (auto &&[key, entry] : edit.instances().items())
      if (edit.isOfThisRun(entry) && answersTo(key, entry, id))
        entry["Occurrences"] = count;
  edit.commit();
}

} // namespace mneme::recorder
