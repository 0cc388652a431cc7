// A kernel for the host vendor. It and its launch are in a shared library, which replay loads.
#include "smooth.hpp"

#include "mneme/MnemeAnnotation.hpp"
#include "mneme/MnemeHost.hpp"

#include <cmath>
#include <numeric>
#include <utility>

namespace host = mneme::host;

static void smooth(host::Index index, const double *in, double *out) {
  const std::size_t i = index.global();
  const std::size_t n = index.count();
  out[i] = (in[(i + n - 1) % n] + in[i] + in[(i + 1) % n]) / 3;
}

bool smoothSignal() {
  constexpr std::size_t Blocks = 256;
  constexpr std::size_t Threads = 256;
  constexpr std::size_t Size = Blocks * Threads;
  auto *in = host::allocate<double>(Size);
  auto *out = host::allocate<double>(Size);
  for (std::size_t i = 0; i < Size; ++i)
    in[i] = static_cast<double>(i % 17);
  const double before = std::accumulate(in, in + Size, 0.0);
  mneme::annotate(out, {.threshold = 1e-12, .tag = "smoothed"});

  for (int step = 0; step < 10; ++step) {
    host::launch(smooth, {Blocks}, {Threads}, in, out);
    std::swap(in, out);
  }

  const double after = std::accumulate(in, in + Size, 0.0);
  host::release(in);
  host::release(out);
  return std::abs(after - before) < 1e-9 * before;
}
