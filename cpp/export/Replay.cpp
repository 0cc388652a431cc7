// Runs an exported launch from the files beside this program, and compares all memory.
#include "compare/Verdict.hpp"
#include "export/Target.hpp"
#include "snapshot/FileDescriptor.hpp"

#include <cstdio>
#include <cstring>
#include <filesystem>
#include <sys/mman.h>
#include <sys/resource.h>

namespace mneme::exported {
namespace {

using screen::TileSize;

constexpr std::uint64_t WindowSize = 256 * TileSize;
constexpr std::size_t Attempts = 8;

/// A private copy of the file, with its pointers to globals rewritten. It lasts until the exit.
char *load(const Manifest &manifest, const std::string &path, std::uint64_t size) {
  const FileDescriptor file(path, O_RDONLY);
  void *mapping =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.get(), 0);
  if (mapping == MAP_FAILED || std::filesystem::file_size(path) != size)
    throw std::runtime_error(path + " has the wrong size");
  auto *bytes = static_cast<char *>(mapping);
  if (const auto found = manifest.pointers.find(path); found != manifest.pointers.end())
    for (const Pointer &pointer : found->second) {
      const std::uint64_t value = manifest.memory.at(pointer.memory).address + pointer.distance;
      if (size < sizeof value || pointer.offset > size - sizeof value)
        throw std::runtime_error("launch.txt names a pointer outside " + path);
      std::memcpy(bytes + pointer.offset, &value, sizeof value);
    }
  return bytes;
}

bool matches(const Region &region, std::uint64_t address, const char *expected) {
  std::vector<screen::Summary> tiles;
  std::vector<char> actual(std::min(WindowSize, region.size));
  for (std::uint64_t at = 0; at < region.size; at += TileSize) {
    if (at % WindowSize == 0)
      target::read(address + at, actual.data(), std::min(WindowSize, region.size - at));
    tiles.push_back(screen::summariseTile(expected + at, &actual[at % WindowSize],
                                          std::min(TileSize, region.size - at),
                                          screen::elementRuleOf(region.rule)));
  }
  const Difference found =
      drawVerdict(tiles, region.size, region.rule,
                  [&](std::uint64_t offset, std::uint64_t size, char *recorded, char *replayed) {
                    std::memcpy(recorded, expected + offset, size);
                    target::read(address + offset, replayed, size);
                  });
  if (!found.passed)
    std::printf("%s has %ju bad elements, the first at offset %ju; the error is %g\n",
                region.label.c_str(), std::uintmax_t{found.badCount},
                std::uintmax_t{found.firstBadOffset.value_or(0)}, found.error);
  return found.passed;
}

/// The addresses that are mapped but not recorded. Each extent must lie within a span.
std::vector<Span> gapsBetween(const std::vector<Span> &extents, const std::vector<Span> &spans) {
  std::vector<Span> gaps;
  auto extent = extents.begin();
  for (auto [begin, end] : spans) {
    for (; extent != extents.end() && extent->end <= end; begin = (extent++)->end)
      gaps.push_back({.begin = begin, .end = extent->begin});
    gaps.push_back({.begin = begin, .end = end});
  }
  std::erase_if(gaps, [](const Span &gap) { return gap.begin >= gap.end; });
  return gaps;
}

bool launchesRight(const Manifest &manifest, const std::vector<Span> &gaps, char poison) {
  for (const auto &[begin, end] : gaps)
    target::write(begin, std::string(end - begin, poison).data(), end - begin);
  for (const Memory &memory : manifest.memory)
    target::write(memory.address, load(manifest, memory.before, memory.size), memory.size);
  std::vector<void *> arguments;
  arguments.reserve(manifest.arguments.size());
  for (const std::string &path : manifest.arguments)
    arguments.push_back(load(manifest, path, std::filesystem::file_size(path)));
  target::launch(manifest, arguments);

  bool right = true;
  for (const Memory &memory : manifest.memory) {
    const char *expected = load(manifest, memory.after, memory.size);
    for (const Region &region : memory.regions)
      right &= matches(region, memory.address + region.offset, expected + region.offset);
  }
  Region stray;
  stray.label = "memory outside the buffers";
  for (const auto &[begin, end] : gaps) {
    stray.size = end - begin;
    right &= matches(stray, begin, std::string(stray.size, poison).data());
  }
  return right;
}

bool verify() {
  Manifest manifest = readManifest("launch.txt");
  std::vector<Span> extents;
  for (const Memory &memory : manifest.memory)
    if (memory.global.empty())
      extents.push_back({.begin = memory.address, .end = memory.address + memory.size});
  const std::vector<Span> gaps = gapsBetween(extents, target::open(manifest, extents));
  for (Memory &memory : manifest.memory)
    if (!memory.global.empty())
      memory.address = target::findGlobal(manifest, memory.global);
  for (const std::string &doubt : manifest.doubts)
    std::printf("it cannot be verified: %s\n", doubt.c_str());
  // With two poisons, a stray write of either value is caught too.
  return launchesRight(manifest, gaps, '\xA5') && launchesRight(manifest, gaps, '\x5A') &&
         manifest.doubts.empty();
}

/// Each attempt has one more argument. Linux places its mappings far away when the stack is
/// unlimited, so each flips that, in case addresses are not randomised.
void startAgain(std::vector<const char *> words) {
  if (rlimit stack{}; ::getrlimit(RLIMIT_STACK, &stack) == 0) {
    stack.rlim_cur = stack.rlim_cur == stack.rlim_max ? 8 << 20 : stack.rlim_max;
    ::setrlimit(RLIMIT_STACK, &stack);
  }
  words.insert(words.end(), {"again", nullptr});
  if (words.size() < Attempts + 2)
    ::execv("/proc/self/exe", const_cast<char **>(words.data()));
}

int fail(const std::exception &error, int status) {
  std::printf("NOT VERIFIED: %s\n", error.what());
  return status;
}

} // namespace
} // namespace mneme::exported

int main(int argc, char **argv) {
  using namespace mneme::exported;
  try {
    std::filesystem::current_path(std::filesystem::read_symlink("/proc/self/exe").parent_path());
    const bool verified = verify();
    std::puts(verified ? "verified" : "NOT VERIFIED");
    // A saved library's destructors would follow pointers into the recorded process.
    std::_Exit(std::fflush(nullptr) == 0 && verified ? 0 : 1);
  } catch (const AddressTaken &error) {
    startAgain({argv, argv + argc});
    return fail(error, 3);
  } catch (const MachineError &error) {
    return fail(error, 3);
  } catch (const KernelError &error) {
    return fail(error, 1);
  } catch (const std::exception &error) {
    return fail(error, 2);
  }
}
