// Launches the kernel that its argument names ten times, the last four with other values. It prints
// a sum of the results and the number of launches that an edit has run.
#include "switched_kernels.cuh"

#include "launching.hpp"

#include <string_view>

namespace {

int *const Witness = zeros<int>(1);
float *const Input = filled<float>(Count, [](int at) { return static_cast<float>(1 + (at % 7)); });
float *const Biases = zeros<float>();
float *const Output = zeros<float>();

void launchStep(std::string_view name, bool isLate) {
  const int size = isLate ? Count - 3 : Count;
  setGlobal(isOn, isLate ? 1 : 0);
  setGlobal(shift, isLate ? 5U : 0U);
  setGlobal(gain, isLate ? 1.25F : 1.0F);
  setGlobal(bias, isLate ? 0.5F : 0.0F);
  if (name == "factorInThirdMode")
    launch(factorInThirdMode, Input, Output, isLate ? 2 : 0, isLate ? 1.25F : 1.0F, Witness);
  else if (name == "tailInFourthMode")
    launch(tailInFourthMode, Input, Output, size, isLate ? 3 : 1, Witness);
  else if (name == "tailUnderGlobal")
    launch(tailUnderGlobal, Input, Output, size, Witness);
  else if (name == "offsetUnderGlobal")
    launch(offsetUnderGlobal, Input, Output, isLate ? 5U : 0U, Witness);
  else if (name == "globalUnderFlag")
    launch(globalUnderFlag, Input, Output, isLate, Witness);
  else if (name == "globalUnderGlobal")
    launch(globalUnderGlobal, Input, Output, Witness);
  else if (name == "gainUnderGlobal")
    launch(gainUnderGlobal, Input, Output, Witness);
  else if (name == "biasUnderGlobal")
    launch(biasUnderGlobal, Input, Output, Witness);
  else if (name == "arrayUnderFlag")
    launch(arrayUnderFlag, Input, Output, isLate ? Input : Biases, isLate, Witness);
  else
    launch(biasUnderFlag, Input, Output, isLate, Witness);
}

} // namespace

int main(int /*count*/, char **words) {
  for (int step = 0; step < 10; ++step)
    launchStep(words[1], step >= 6);
  printOutcome(Output, Count, Witness, /*decimals=*/2);
  return finish();
}
