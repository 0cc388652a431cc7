// Launches whose records share addresses, a module and a context. tests/many_records_suite.py says
// what must hold of them.
#include "cases.hpp"

constexpr int Answer = 42;
constexpr size_t Page = size_t{2} << 20;

__global__ void produce(int *out, int *hidden) { *out = *hidden = Answer; }
// Their records lack what they read, since no pointer leads there. It lies in another page for the
// first, and in the page of `out` for the other two.
__global__ void readFar(int *out, ptrdiff_t distance) { *out = out[distance] + 1; }
__global__ void readNear(int *out, ptrdiff_t distance) { *out = out[distance] + 1; }
__global__ void waitForever(volatile int *out, ptrdiff_t distance) {
  while (out[distance] != Answer) {
  }
  *out = 1;
}
__global__ void produceNear(int *out, int *hidden) { *out = *hidden = Answer; }
__global__ void increment(int *out) { ++*out; }
__global__ void incrementPinned(int *out) { ++*out; }
__global__ void touchNothing() {}
__global__ void addToEach(int **table) { *table[blockIdx.x] += 3; }

static bool sequence() {
  int *out = zeros(1);
  zeros(Page / 16);
  int *near = zeros(1);
  zeros(Page / 16);
  int *far = zeros(4 * Page) + (2 * Page);
  int *pinned = nullptr;
  CHECK(cudaMallocHost(&pinned, sizeof(int)));
  produce<<<1, 1>>>(out, far);
  readFar<<<1, 1>>>(out, far - out);
  produceNear<<<1, 1>>>(out, near);
  readNear<<<1, 1>>>(out, near - out);
  waitForever<<<1, 1>>>(out, near - out);
  increment<<<1, 1>>>(out);
  incrementPinned<<<1, 1>>>(pinned);
  touchNothing<<<1, 1>>>();
  return valueAt(out) == 2;
}

static bool table(size_t count) {
  std::vector<int *> pointers(count);
  for (int *&pointer : pointers)
    pointer = onDevice(std::vector{1});
  addToEach<<<count, 1>>>(onDevice(pointers));
  return valueAt(pointers.back()) == 4;
}

#ifdef WITH_HEAP
/// It leaves nothing of the heap for `borrow`.
__global__ void leak(int *out) {
  while (auto *block = static_cast<volatile char *>(malloc(size_t{64} << 10)))
    *block = 1;
  ++*out;
}
__global__ void borrow(int *out) {
  auto *scratch = static_cast<volatile char *>(malloc(size_t{4} << 20));
  *out = scratch != nullptr ? *scratch = 7 : -1;
  free(const_cast<char *>(scratch));
}

static bool heap() {
  int *out = zeros(1);
  borrow<<<1, 1>>>(out);
  leak<<<1, 1>>>(out);
  return valueAt(out) == 8;
}
#endif

int main(int argc, char **argv) {
  std::map<std::string, std::function<bool()>> cases{
      {"sequence", sequence}, {"table", [&] { return table(std::stoul(argv[2])); }}};
#ifdef WITH_HEAP
  cases["heap"] = heap;
#endif
  return runCase(std::min(argc, 2), argv, cases);
}
