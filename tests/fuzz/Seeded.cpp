// Runs a target on the files that it is given, and on the same few changes to them every time.
#include "Target.hpp"
#include "mneme/MnemeSnapshotStream.hpp"

#include <array>
#include <random>

namespace {

constexpr int Changes = 2000;

void change(std::string &bytes, std::mt19937_64 &random) {
  constexpr std::array<std::uint64_t, 6> Edges{0, 1, 1 << 16, 1ULL << 32, 1ULL << 60, ~0ULL};
  const std::size_t at = random() % (bytes.size() + 1);
  const std::uint64_t word = Edges.at(random() % Edges.size()) - (random() % 2);
  const std::uint64_t kind = random() % 8;
  if (kind == 0)
    bytes.erase(at, random() % 2 == 0 ? std::string::npos : random() % 32);
  else if (kind < 4)
    bytes.replace(at, sizeof word, reinterpret_cast<const char *>(&word), sizeof word);
  else
    bytes.replace(at, 1, 1, static_cast<char>(random()));
}

} // namespace

int main(int argc, char **argv) {
  std::mt19937_64 random(argc);
  for (int file = 1; file < argc; ++file)
    for (int round = 0; round < Changes; ++round) {
      std::string bytes(mneme::SnapshotInput::open(argv[file]).rest());
      for (int count = round % 4; count > 0; --count)
        change(bytes, random);
      LLVMFuzzerTestOneInput(reinterpret_cast<const std::uint8_t *>(bytes.data()), bytes.size());
    }
  return argc > 1 ? 0 : 1;
}
