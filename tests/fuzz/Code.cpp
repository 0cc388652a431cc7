// The input is a cubin, a shared library or a fatbin.
#include "Target.hpp"
#include "recorder/cuda/code/KernelTraits.hpp"
#include "recorder/cuda/code/Ptx.hpp"

int LLVMFuzzerTestOneInput(const std::uint8_t *data, std::size_t size) {
  using namespace mneme::fuzz;
  using namespace mneme;
  using namespace mneme::recorder;
  const cuda::Ptx ptx = cuda::ptxIn(asText(data, size));
  for (const auto &[target, code] : ptx.forms) {
    require(cuda::ptxIn(code.bytes).forms.at(target).bytes == code.bytes);
    require(ptx.formFor(target.architecture) != nullptr);
  }

  const CodeImage image{std::string(asText(data, size))};
  int kernels = 0;
  for (const Symbol &symbol : image.symbols()) {
    require(symbol.name.size() + image.section(symbol.section).size() <= 2 * size);
    if (symbol.isFunction && ++kernels <= 4) {
      require(image.definesFunction(symbol.name));
      cuda::traitsOf(image, image.functionAt(symbol.value));
      static_cast<void>(image.digestOfCode(symbol.name));
    }
  }
  return 0;
}
