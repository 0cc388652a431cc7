#include "recorder/cuda/cupti/CuptiVersion.hpp"

#include <algorithm>

namespace mneme::recorder::cuda {
namespace {

constexpr int Cuda13 = 13000;

/// The first release of CUDA that knows the architecture, or 0 for those that CUDA 12.0 knows.
int firstReleaseFor(unsigned architecture) {
  if (architecture == 110)
    return Cuda13;
  if (architecture == 103 || architecture == 121)
    return 12090;
  return architecture >= 100 ? 12080 : 0;
}

} // namespace

// Until CUDA 13 the numbers were a count: 18 for 12.0, one more for each release, and 28 for an
// update of 12.9.
int CuptiVersion::releaseOf(std::uint32_t number) {
  const auto count = static_cast<int>(number);
  if (count >= 10 * Cuda13)
    return (count / 10000 * 1000) + (count / 100 % 100 * 10);
  return 12000 + (10 * std::clamp(count - 18, 0, 9));
}

std::string CuptiVersion::complain(const std::string &shortcoming) const {
  const std::string name = "CUPTI " + versionText(release);
  if (isProgramsOwn)
    return name + ", which the program has loaded, " + shortcoming +
           "; run the program with a CUPTI that suits the driver and the GPU";
  return name + " " + shortcoming + "; install the newest nvidia-cuda-cupti, or for CUDA 12 and " +
         "Volta the extra `mneme-gpu[cuda12]`";
}

void CuptiVersion::expectSupportFor(const Driver &driver) const {
  int count = 0;
  MNEME_CUDA_CALL(driver, cuDeviceGetCount, &count);
  for (CUdevice device = 0; device < count; ++device) {
    const unsigned architecture = architectureOf(driver, device);
    const bool isTooOld = release < firstReleaseFor(architecture);
    if (isTooOld || (release >= Cuda13 && architecture < 75))
      throw std::runtime_error(complain(std::string(isTooOld ? "is too old" : "is too new") +
                                        " for a GPU of sm_" + std::to_string(architecture) +
                                        ", so launches on it may be missed"));
  }
}

} // namespace mneme::recorder::cuda
