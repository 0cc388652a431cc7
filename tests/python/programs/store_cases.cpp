// Cases whose memory is the contents of the files that follow the case's name.
#include "cases.hpp"

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <span>

namespace host = mneme::host;

namespace {

void flip(host::Index index, char **buffers) { *buffers[index.global()] ^= '\xff'; }
void flipToo(host::Index index, char **buffers) { flip(index, buffers); }

char **load(const Words &words) {
  char **buffers = host::allocate<char *>(words.size() - 1);
  char **next = buffers;
  for (const std::string &path : std::span(words).subspan(1)) {
    const auto size = std::filesystem::file_size(path);
    *next = host::allocate<char>(size);
    std::ifstream(path).read(*next++, static_cast<std::streamsize>(size));
  }
  return buffers;
}

bool flips(decltype(&flip) kernel, const Words &words) {
  host::launch(kernel, {words.size() - 1}, {1}, load(words));
  return true;
}

bool flipsTwice(const Words &words) {
  flips(flip, words);
  std::puts("waiting");
  return std::fflush(stdout) == 0 && std::getchar() != EOF && flips(flipToo, words);
}

} // namespace

bool runStoreCase(const Words &words) {
  const Cases cases{{"flip", [&] { return flips(flip, words); }},
                    {"flip_too", [&] { return flips(flipToo, words); }},
                    {"flip_twice", [&] { return flipsTwice(words); }}};
  return cases.contains(words[0]) && cases.at(words[0])();
}
