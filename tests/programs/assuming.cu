// Runs the steps that its argument names, then prints a sum of the results and the number of
// launches that an edit has run. In most, the first six of ten launches are like the recorded one.
#include "assuming_kernels.cuh"

#include "launching.hpp"

#include <string_view>

namespace {

constexpr std::ptrdiff_t Size = Count;

float *input(int count) {
  return filled<float>(count, [](int at) { return static_cast<float>(1 + (at % 7)); });
}

// It comes first, since it could be taken for the end of an array that lies just before it.
int *const Witness = zeros<int>(1);
float *const Rows = input(32 * Count);
float *const Row = input(Count);
float *const Output = input(2 * Count);

void launchWithGlobals(std::string_view name, int step) {
  const bool isUsual = step < 6;
  setGlobal(terms, isUsual ? 4 : 7);
  setGlobal(functor, Functor{.x = isUsual || name != "global in place" ? Row : Output,
                             .y = Output,
                             .factor = 1.5F + static_cast<float>(step),
                             .size = isUsual || name != "global size" ? Count : Count - 3,
                             .step = step,
                             .isDense = isUsual || name != "global offset" ? 1 : 0,
                             .offset = isUsual || name != "global offset" ? 0 : 5});
#ifdef __CUDACC__
  if (name == "global graph") {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal);
    applyFunctor<<<Count / 256, 256, 0, cudaStreamPerThread>>>(Witness);
    cudaStreamEndCapture(cudaStreamPerThread, &graph);
    cudaGraphInstantiate(&executable, graph);
    cudaGraphLaunch(executable, cudaStreamPerThread);
    return;
  }
#endif
  if (name == "global terms")
    launch(addTerms, Rows, Output, Witness);
  else
    launch(applyFunctor, Witness);
}

Packed withPadding(int step) {
  Packed packed{};
  for (int &word : packed.words)
    word = 1234567 * (step + 1);
  return packed;
}

Packed layoutOf(std::string_view name, int step) {
  const bool hasStride = step >= 6 && name == "layout stride";
  const bool hasOffset = step >= 6 && name == "layout offset";
  Packed layout = withPadding(step);
  layout.words[1] = hasStride ? 0 : 1;
  layout.words[2] = hasStride ? 2 : 1;
  layout.words[5] = hasOffset ? 0 : 1;
  layout.words[6] = hasOffset ? 5 : 0;
  return layout;
}

void launchStep(std::string_view name, int step) {
  const bool isUsual = step < 6;
  Packed packed = withPadding(step);
  packed.words[1] = isUsual ? Count : Count - 3;
  Weight weight{};
  for (unsigned char &byte : weight.bytes)
    byte = static_cast<unsigned char>(37 * step);
  weight.bytes[0] = isUsual ? 1 : 2;
  if (name.substr(0, 6) == "global")
    launchWithGlobals(name, step);
  else if (name.substr(0, 6) == "layout")
    launch(gather, layoutOf(name, step), Row, Output, Witness);
  else if (name == "left")
    launch(rotate, Row, Output, step, 0, !isUsual, isUsual ? 0 : 5, 1, 0, Witness);
  else if (name == "right")
    launch(rotate, Row, Output, step, 0, false, 0, isUsual ? 1 : 0, isUsual ? 0 : 5, Witness);
  else if (name == "mode")
    launch(damp, Row, Output, isUsual ? 0 : 1, isUsual ? 1.0F : 1.25F, Witness);
  else if (name == "tail")
    launch(blend, Row, Output, isUsual ? Count : Count - 3, isUsual ? 0 : 1, Witness);
  else if (name == "narrow")
    launch(weigh, weight, Row, Output, Witness);
  else if (name == "inner")
    launch(product, Rows, Output, isUsual ? 16 : 14, Witness);
  else if (name == "steps")
    launch(advance, Row, Output, isUsual ? 1.0F : -4096.0F, isUsual ? step : 123456789, Witness);
  else if (name == "steady")
    launch(advance, Row, Output, 1.0F, step, Witness);
  else if (name == "rare")
    launch(advance, Row, Output, step == 41 ? 0.375F : 1.0F, step, Witness);
  else if (name == "misaligned")
    launch(scaleByTwo, Row, isUsual ? Output : Output + 1, Witness);
  else if (name == "in place")
    launch(scaleByTwo, isUsual ? Row : Output, Output, Witness);
  else if (name == "overlapping") // They overlap by 256 bytes, of which the values are zeros.
    launch(scaleByTwo, Output, isUsual ? Output + Size : Output + Size - 64, Witness);
  else if (name == "pool")
    launch(scaleByTwo, Output + (step % 2 * Size), Output + ((step + 1) % 2 * Size), Witness);
  else if (name == "interleaved")
    launch(addParts, Rows, isUsual ? Rows + 1 : Rows + (4 * Size) + 1, Output, Witness);
  else if (name == "range")
    launch(addRange, Row, Row + (isUsual ? Count : Count - 64), Output, Witness);
  else
    launch(unpack, packed, Row, Output, Witness);
}

} // namespace

int main(int /*count*/, char **words) {
  const std::string_view name = words[1];
  if (name == "overlapping")
    fill(Output, 2 * Count,
         [](int at) { return static_cast<float>(at < 64 || at >= Count - 64 ? 0 : at); });
  for (int step = 0; step < (name == "rare" ? 100 : 10); ++step)
    launchStep(name, step);
  printOutcome(Output, 2 * Size, Witness);
  return finish();
}
