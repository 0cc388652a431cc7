// Reports freed blocks as PyTorch's libc10_cuda.so does, under which name it is built.
#include <cstddef>
#include <cstdint>

namespace c10 {

struct Device {
  std::int8_t type;
  std::int8_t index;
};

void reportMemoryUsageToProfiler(void * /*block*/, std::int64_t /*size*/, std::size_t /*allocated*/,
                                 std::size_t /*reserved*/, Device /*device*/) {}

} // namespace c10

extern "C" void freeBlock(void *block, std::int64_t size) {
  c10::reportMemoryUsageToProfiler(block, -size, 0, 0, {.type = 1, .index = 0});
}
