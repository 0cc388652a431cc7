// Pointers as real code keeps them. Build it with `nvcc pointers.cu other_module.cu`, with or
// without -rdc=true. The arrays are large, so that none is taken only as another's neighbour.
#include "cases.hpp"

#include <cstring>

constexpr int N = 1 << 20;

void bumpInOtherModule(int *x);
void bumpThroughOtherModule(int *x);

struct Packed {
  char bytes[11];
};
__global__ void unpack(Packed packed) {
  int *x = nullptr;
  memcpy(static_cast<void *>(&x), packed.bytes + 3, sizeof x);
  ++x[N - 1];
}
__global__ void backwards(int *end, int n) { end[-n] = ++end[-1]; }
__global__ void oneBased(int *base, int n) { base[n] = ++base[1]; }

struct Fields {
  char name[5];
  int *values;
  int **table;
};
__constant__ Fields fields;
__global__ void throughConstant() { fields.values[N - 1] = ++fields.table[1][N / 2]; }

static __device__ int *current;
static __global__ void bump() { *current += 10; }

__device__ int array[100];

static bool packed() {
  int *x = zeros(N);
  Packed argument{};
  std::memcpy(argument.bytes + 3, static_cast<void *>(&x), sizeof x);
  unpack<<<1, 1>>>(argument);
  return valueAt(x + N - 1) == 1;
}

static bool end() {
  zeros(N);
  int *x = zeros(N / 4 + 128);
  backwards<<<1, 1>>>(x + (N / 4) + 128, (N / 4) + 128);
  return valueAt(x) == 1;
}

static bool before() {
  int *x = zeros(N);
  oneBased<<<1, 1>>>(x - 1, N);
  return valueAt(x + N - 1) == 1;
}

static int *addressOfArray() {
  void *address = nullptr;
  CHECK(cudaGetSymbolAddress(&address, array));
  return static_cast<int *>(address);
}

static bool aroundGlobal() {
  int *x = addressOfArray();
  oneBased<<<1, 1>>>(x - 1, 100);
  backwards<<<1, 1>>>(x + 100, 100);
  return valueAt(x) == 2;
}

static bool constant() {
  const Fields values{"mesh", zeros(N), onDevice<int *>({nullptr, zeros(N)})};
  CHECK(cudaMemcpyToSymbol(fields, &values, sizeof values));
  throughConstant<<<1, 1>>>();
  return valueAt(values.values + N - 1) == 1;
}

static bool namesakes() {
  int *x = zeros(N);
  int *y = zeros(N);
  CHECK(cudaMemcpyToSymbol(current, &x, sizeof x));
  bumpInOtherModule(y);
  bump<<<1, 1>>>();
  return valueAt(x) == 10 && valueAt(y) == 100;
}

static bool otherGlobal() {
  bumpThroughOtherModule(addressOfArray() + 7);
  return valueAt(addressOfArray() + 7) == 100;
}

// The second array has the first one's address, and another size.
static bool reused() {
  int *first = zeros(1000);
  backwards<<<1, 1>>>(first + 1000, 1000);
  CHECK(cudaFree(first));
  int *second = zeros(3000);
  oneBased<<<1, 1>>>(second - 1, 3000);
  return second == first && valueAt(second + 2999) == 1;
}

#ifdef __CUDACC_RDC__
extern __device__ int *linked;
__device__ void bumpLinked();
__global__ void acrossFiles() { bumpLinked(); }
#endif

static bool linkedGlobal() {
  int *x = zeros(N);
#ifdef __CUDACC_RDC__
  CHECK(cudaMemcpyToSymbol(linked, &x, sizeof x));
  acrossFiles<<<1, 1>>>();
#endif
  return valueAt(x) == 1000;
}

int main(int argc, char **argv) {
  return runCase(argc, argv,
                 {{"packed", packed},
                  {"end", end},
                  {"before", before},
                  {"around_global", aroundGlobal},
                  {"constant", constant},
                  {"namesakes", namesakes},
                  {"other_global", otherGlobal},
                  {"reused", reused},
                  {"linked", linkedGlobal}});
}
