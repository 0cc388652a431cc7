// Launches the kernels of check_kernels.cuh in a time loop of two steps. For the host vendor it is
// built as C++, into a library.
#include "check_kernels.cuh"

#include "launching.hpp"

namespace {

float wave(int at) { return static_cast<float>((at * 37 % 101) - 50) / 7; }
float whole(int at) { return static_cast<float>(at % 13); }
float one(int /*at*/) { return 1; }

#ifdef __CUDACC__
void launchOnlyOnGpus(const float *in) {
  twice(lookUp, in, filled<int>(Count, [](int at) { return at * 97; }), zeros<float>());
  twice(maskLast, in, zeros<float>());
  twice(blur, in, zeros<float>());
  twice(square, in, zeros<float>());
  auto *u = zeros<double>(256 * Count);
  auto *out = zeros<float>();
  cudaStream_t stream = nullptr;
  cudaStreamCreate(&stream);
  cudaStreamAttrValue window{};
  window.accessPolicyWindow = {out, Count * sizeof(float), 1, cudaAccessPropertyPersisting,
                               cudaAccessPropertyStreaming};
  cudaStreamSetAttribute(stream, cudaStreamAttributeAccessPolicyWindow, &window);
  cudaFuncSetCacheConfig(configured, cudaFuncCachePreferShared);
  for (int step = 0; step < 2; ++step) {
    alongY<<<8 * Count, dim3(1, 32)>>>(u, 256 * Count);
    configured<<<Count / 256, 256, 0, stream>>>(in, out);
  }
}
#endif

} // namespace

int main() {
  const float *in = filled<float>(Count, wave);
  const float *ones = filled<float>(Count, one);
  const float *edges = filled<float>(Cells, [](int at) { return static_cast<float>(at); });
  const float *keys = filled<float>(Count, [](int at) { return static_cast<float>(at) / 17; });
  setGlobal(gain, 2.5F);

  twice(weigh, in, zeros<float>());
  twice(offset, zeros<float>());
  twice(amplify, in, zeros<float>());
  launch(takeTicket, zeros<int>(1));
  twice(island, zeros<int>(256 * Count));
  twice(scatter, filled<int>(2 * Fewer, [](int at) { return at < Fewer ? Fewer - 1 - at : 0; }),
        zeros<int>(1));
  twice(markMatches, filled<int>(2 * Count, [](int at) { return at / 2; }), zeros<int>(1));
  twice(rectify, in, zeros<float>());
  twice(doubleInPlace, filled<float>(Count, [](int at) { return at < Fewer ? wave(at) : 0; }));
  twice(fillGlobal, 1.0F);
  twice(markSevenths, zeros<int>());
  twice(settle, ones, zeros<float>());
  twice(approach, in, filled<float>(Count, wave));
  twice(affine, in, ones, zeros<float>(), zeros<float>());
  twice(twoScales, in, zeros<float>(), zeros<float>());
  twice(findCell, edges, keys, zeros<int>());
  twice(findKey, edges,
        filled<float>(Count, [](int at) { return static_cast<float>(at * 37 % Cells); }),
        zeros<int>());
  twice(squareKeys, filled<int>(Count, [](int at) { return (at % 999) + 1; }), zeros<int>());
  twice(sumWindow, filled<float>(Count, whole), zeros<float>());
  twice(drift, filled<Body>(Count, [](int at) { return Body{wave(at), wave(at + 1), at, 0}; }));
  twice(choose, in, ones, zeros<float>());
  twice(trackCell, edges, keys, zeros<unsigned>());
  auto *u = filled<float>(Count, wave);
  for (int step = 1; step <= 2; ++step) {
    launch(countLaunch, zeros<int>(2));
    launch(accumulate<int>, zeros<int>());
    launch(accumulate<float>, zeros<float>());
    launch(advance, u, Count, 0.25F * static_cast<float>(step));
  }
  auto *followed = zeros<float>();
  launch(follow, ones, followed);
  launch(follow, filled<float>(Count, [](int) { return 1 + 0x1p-23F; }), followed);
  twice(negate, in, zeros<float>(), Count);
  launchOver(Count - 300, negate, in, zeros<float>(), Count - 300);
#ifdef __CUDACC__
  launchOnlyOnGpus(in);
#endif
  return finish();
}
