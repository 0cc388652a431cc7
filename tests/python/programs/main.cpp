// Runs a case of the shared library that holds the host kernels, and prints "CASE ok".
#include "cases.hpp"

#include <cstdio>

namespace {
void inExecutable(mneme::host::Index /*index*/, int *value) { *value = 1; }
} // namespace

int main(int argc, char **argv) {
  const Words words(argv + 1, argv + argc);
  calls += 40; // Makes the linker move this variable of the library into the executable.
  bool ok = false;
  if (words.at(0) == "in_executable") {
    int *value = mneme::host::allocate<int>(1);
    mneme::host::launch(inExecutable, {1}, {1}, value);
    ok = *value == 1;
  } else {
    ok = runAwkwardCase(words) || runMemoryCase(words) || runSelectionCase(words) ||
         runSequenceCase(words) || runStoreCase(words) || runVariantCase(words);
  }
  std::printf("%s %s\n", argv[1], ok ? "ok" : "WRONG");
  return ok ? 0 : 1;
}
