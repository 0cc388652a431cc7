// Launches one small kernel of the host vendor as often as its argument says.
#include "mneme/MnemeHost.hpp"

#include <string>

namespace {
void step(mneme::host::Index index, float *values, int number) {
  values[index.global()] += static_cast<float>(number);
}
} // namespace

int main(int /*count*/, char **arguments) {
  auto *values = mneme::host::allocate<float>(256);
  for (int number = 0; number < std::stoi(arguments[1]); ++number)
    mneme::host::launch(step, {1}, {256}, values, number);
}
