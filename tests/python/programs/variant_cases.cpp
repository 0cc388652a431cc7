// The kernels of tests/variant_suite.py. tests/gpu/programs/variants.cu has the same for a GPU.
#include "cases.hpp"
#include "mneme/MnemeAnnotation.hpp"

#include <array>

namespace host = mneme::host;
using host::Index;

float weight = 1;
std::array<int, 4> totals;

struct Cell {
  float in;
  float out;
};

void relax(Index index, const float *in, float *out, int n) {
  if (const int i = static_cast<int>(index.global()); i < n)
    out[i] = (2 * in[i]) + 1;
}

void gather(Index index, Cell *cells, const int *order, int n) {
  if (const int i = static_cast<int>(index.global()); i < n)
    cells[i].out = 2 * cells[order[i]].in;
}

void shift(Index index, const float *in, float *out, int *count, int n) {
  if (const int i = static_cast<int>(index.global()); i < n)
    out[i] = in[i];
  *count += static_cast<int>(index.global() == 0);
}

void clampAtZero(Index index, float *x) { x[index.global()] = std::max(x[index.global()], 0.0F); }

void weigh(Index /*index*/, float *out, int *second, int **link) {
  *second += 5;
  **link += 7;
  totals[0] = totals[1] + totals[2];
  *out = weight * static_cast<float>(totals[0]);
  *link = &totals[3];
}

namespace {

constexpr int Count = 40000;
constexpr int Threads = 256;
constexpr int Blocks = (Count + Threads - 1) / Threads;

constexpr std::size_t Half = 1 << 20;

/// One array, of which the first half is written and the second updated.
void halves(Index /*index*/, int *x, bool writes) {
  for (std::size_t i = 0; i < Half; ++i) {
    // Two positive neighbours could form an address in x, which Mneme would not poison.
    x[i] = writes ? -static_cast<int>(i) : x[i] + 1;
    ++x[Half + i];
  }
}

bool launchesHalves(bool writes) {
  int *x = filled(0, 2 * Half);
  for (int step = 0; step < 2; ++step)
    host::launch(halves, {1}, {1}, x, writes);
  return x[Half] == 2;
}

} // namespace

bool runVariantCase(const Words &words) {
  if (words[0] == "halves")
    return launchesHalves(words.size() > 1);
  if (words[0] != "variants")
    return false;
  float *in = filled(0.0F, Count);
  float *out = filled(0.0F, Count);
  float *packed = filled(3.0F, 2 * Count);
  int *order = filled(0, Count);
  Cell *cells = filled(Cell{}, Count);
  for (int i = 0; i < Count; ++i) {
    in[i] = cells[i].in = static_cast<float>(i);
    order[i] = Count - 1 - i;
  }
  if (words.size() > 1)
    mneme::annotate(out, {.threshold = std::stod(words[1])});
  int *count = filled(0, 1);
  for (int step = 0; step < 2; ++step) {
    host::launch(relax, {Blocks}, {Threads}, in, out, Count);
    host::launch(gather, {Blocks}, {Threads}, cells, order, Count);
    host::launch(shift, {Blocks}, {Threads}, packed, packed + Count, count, Count);
    host::launch(clampAtZero, {1}, {Threads}, in);
    weight = 2.5F;
    host::launch(weigh, {1}, {1}, packed, &totals[1], filled(&totals[2], 1));
    *packed = 3;
  }
  return out[2] == 5;
}
