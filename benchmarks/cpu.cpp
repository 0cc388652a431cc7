// One CPU thread on 256 MiB of float32 of which every element has changed. Prints JSON, in GB/s.
//
//   cpu SCRATCH_FILE
#include "mneme/MnemeCompare.hpp"
#include "mneme/MnemeSnapshotFormat.hpp"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <functional>
#include <random>
#include <sys/resource.h>

namespace {

constexpr std::size_t Size = std::size_t{256} << 20;

double wallSeconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Leaves out what the operating system does for the process, such as filling the page cache.
double userSeconds() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_utime.tv_sec) +
         (static_cast<double>(usage.ru_utime.tv_usec) / 1e6);
}

/// The median of seven runs.
double speedOf(
    const std::function<void()> &work, const std::function<void()> &tidyUp = [] {},
    double (*clock)() = wallSeconds) {
  std::vector<double> speeds;
  for (int run = 0; run < 7; ++run) {
    const double start = clock();
    work();
    speeds.push_back(Size / (clock() - start) / 1e9);
    tidyUp();
  }
  std::ranges::sort(speeds);
  return speeds[3];
}

std::string_view bytesOf(const std::vector<float> &values) {
  return {reinterpret_cast<const char *>(values.data()), Size};
}

mneme::Snapshot snapshotOf(const std::vector<float> &values) {
  mneme::Snapshot snapshot;
  mneme::Blob &blob = snapshot.blobs.emplace_back();
  blob.reservedSize = Size;
  blob.contents = mneme::makeContents(bytesOf(values), nullptr);
  return snapshot;
}

} // namespace

int main(int argc, char **argv) {
  if (argc != 2)
    return 2;
  std::minstd_rand random(1); // NOLINT(bugprone-random-generator-seed): the same data every time.
  std::uniform_real_distribution<float> unit(0.5F, 1);
  std::vector<float> before(Size / sizeof(float));
  std::vector<float> after(before.size());
  for (std::size_t i = 0; i < before.size(); ++i) {
    before[i] = unit(random);
    after[i] = before[i] * (1 + (unit(random) / 1000));
  }
  std::vector<float> copy = before;

  bool right = true;
  const auto compare = [&](mneme::ThresholdKind kind, mneme::Norm norm) {
    const mneme::Metadata rule{.builtin = mneme::BuiltinDType::F32,
                               .threshold = 1e9,
                               .threshold_kind = kind,
                               .norm = norm};
    return speedOf([&] {
      const mneme::Difference found = compareBytes(before.data(), after.data(), Size, rule);
      right = right && found.passed && found.error > 0;
    });
  };
  const auto encode = [&] {
    mneme::OutputFile file(argv[1]);
    writeEpilogue(snapshotOf(after), snapshotOf(before), mneme::EpilogueFormat::Diff, file);
    file.finish();
  };
  const auto onlyWrite = [&] {
    mneme::OutputFile file(argv[1]);
    file.append(bytesOf(after));
    file.finish();
  };
  const auto removeFile = [&] { right = std::remove(argv[1]) == 0 && right; };

  const auto print = [](const char *name, double speed) {
    std::printf("\"%s\": %g, ", name, speed);
  };
  std::printf("{");
  print("memcpy", speedOf([&] { std::memcpy(copy.data(), before.data(), Size); }));
  print("memcmp", speedOf([&] { right = bytesOf(copy) == bytesOf(before) && right; }));
  print("absolute", compare(mneme::ThresholdKind::Absolute, mneme::Norm::Linf));
  print("relative", compare(mneme::ThresholdKind::Relative, mneme::Norm::L2));
  print("encode", speedOf(encode, removeFile, userSeconds));
  print("encode and write", speedOf(encode, removeFile));
  print("write", speedOf(onlyWrite, removeFile));
  std::printf("\"size\": %zu}\n", Size);
  return right ? 0 : 1;
}
