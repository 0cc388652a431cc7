// Runs the case that its argument names, with the kernels of searched_kernels.cuh.
#include "searched_kernels.cuh"

#include "launching.hpp"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <filesystem>
#include <limits>
#include <map>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <string>
#include <thread>

namespace {

constexpr int Steps = 40;
constexpr int BadStep = 27;

void launchOnThread(const char *name, float *y, int mark) {
  std::thread([&] {
    ::pthread_setname_np(::pthread_self(), name);
    launch(step, y, mark);
  }).join();
}

/// The argument `n` tells the launches apart.
void ranges() {
  auto *y = zeros<float>();
  launch(step, y, 0);
  std::printf("pushed %d\n", nvtxRangePushA("=outer, \"<b>\""));
  for (int round = 1; round <= 4; ++round) {
    nvtxRangePushW(round % 2 == 0 ? L"even \u00e9" : L"odd");
    launch(step, y, round);
    nvtxRangePop();
  }
  nvtxDomainHandle_t domain = nvtxDomainCreateA("solver");
  nvtxEventAttributes_t event{};
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain, "registered");
  nvtxDomainRangePushEx(domain, &event);
  launchOnThread("pt_autograd_0", y, 5);
  nvtxRangePop();
  const nvtxRangeId_t everywhere = nvtxRangeStartA("started");
  launchOnThread("worker", y, 6);
  nvtxRangeEnd(everywhere);
  nvtxRangePushA("aten::linear, seq = 3, op_id = 8, sizes = [[2, 8], [4, 8]], input_op_ids = []");
  nvtxRangePushA("aten::mm, op_id = 9, sizes = [[2, 8], [8, 4]], input_op_ids = [(0,-1), (7,0)]");
  launch(step, y, 7);
}

/// Calls a function of the tool, as Kokkos does.
template <class... Arguments> void tellTool(const char *function, Arguments... arguments) {
  const char *path = std::getenv("KOKKOS_TOOLS_LIBS");
  void *tool = path != nullptr ? ::dlopen(path, RTLD_NOW | RTLD_GLOBAL) : nullptr;
  if (void *found = tool != nullptr ? ::dlsym(tool, function) : nullptr)
    reinterpret_cast<void (*)(Arguments...)>(found)(arguments...);
}

View makeView(const char *label, float value) {
  constexpr int Header = 32;
  float *header = filled<float>(Header + Count, [&](int) { return value; });
  tellTool("kokkosp_allocate_data", std::array<char, 64>{}, label, header, Count * sizeof(float));
  return {nullptr, header + Header, Count};
}

void kokkos() {
  std::array<bool, 256> settings{true};
  tellTool("kokkosp_request_tool_settings", 1U, settings.data());
  std::printf("fences %d\n", static_cast<int>(settings[0]));
  const std::array views{makeView("pressure", 3), makeView("density", 5), makeView("flux", 7)};
  tellTool("kokkosp_push_profile_region", "solve");
  for (const int first : {0, 1}) {
    std::uint64_t id = 0;
    tellTool("kokkosp_begin_parallel_for", first == 0 ? "Assemble" : "Relax", 0U, &id);
    launch(relax, views.at(first), views.at(first + 1));
    tellTool("kokkosp_end_parallel_for", id);
  }
  tellTool("kokkosp_pop_profile_region");
}

/// Each of three sizes comes twice, with other arrays. The structures differ only in pointers.
void sizes() {
  for (const int size : {1000, 1000, 500, 500, 250, 250}) {
    launch(step, zeros<float>(), size);
    std::array<View, 2> views{};
    std::memset(views.data(), 0, sizeof views);
    for (View &view : views)
      view.data = zeros<float>();
    launch(relax, views[0], views[1]);
  }
}

/// The output starts as NaNs, and an integer array gets a NaN's bits.
template <class T> void makeNan() {
  T *x = zeros<T>();
  T *y = zeros<T>();
  auto *distance = zeros<int>();
  for (int round = 0; round < Steps; ++round) {
    fill(x, Count,
         [&](int at) { return static_cast<T>(round >= BadStep && at == 5 ? -1 : 1 + at); });
    fill(y, Count, [](int) { return std::numeric_limits<T>::quiet_NaN(); });
    fill(distance, Count, [](int) { return 0; });
    launch(unreached, distance);
    launch(root<T>, x, y);
  }
}

/// An infinity is asked for, and one is passed on. Only then is one made.
void makeInfinity() {
  auto *mask = zeros<float>();
  launch(set, mask, std::numeric_limits<float>::infinity());
  launch(root<float>, mask, zeros<float>());
  launch(invert, filled<float>(Count, [](int at) { return static_cast<float>(at - 9); }),
         zeros<float>());
}

void passNanOn() {
  const auto *x = filled<float>(Count, [](int at) { return at == 3 ? std::nanf("") : 2.0F; });
  launch(root<float>, x, zeros<float>());
}

void fault() {
  const auto *table = filled<float>(Count, [](int at) { return static_cast<float>(at); });
  auto *index = zeros<long>();
  auto *y = zeros<float>();
  for (int round = 0; round < Steps; ++round) {
    fill(index, Count, [&](int at) { return round == BadStep && at == 5 ? 1L << 44 : at; });
    launch(gather, table, index, y);
    launch(step, y, Count);
  }
}

/// It stores 400 MiB in all, and prints the most that the record directory has ever held.
void longRun() {
  auto *y = zeros<float>(Far);
  std::uintmax_t most = 0;
  for (int round = 0; round < 100; ++round) {
    launch(stir, y, round * Count);
    std::uintmax_t size = 0;
    std::error_code absent;
    for (const auto &file : std::filesystem::directory_iterator("records/mneme-chunks", absent))
      size += file.file_size(absent);
    most = std::max(most, size);
  }
  std::printf("most %ju\n", most >> 20);
}

/// The pool holds a copy of the input half a Far on.
void pool() {
  auto *all = filled<float>(4 * Far, [](int at) {
    return 1 + static_cast<float>(at % (Far / 2) < Count ? at % Count : at) / 7;
  });
  launch(spread, all + Far, all + (2 * Far));
}

} // namespace

// These two are for a Python program.
extern "C" float *allocateFloats(int count) {
  return filled<float>(count, [](int at) { return static_cast<float>(1 + at); });
}
extern "C" void launchInvert(const float *x, float *y) { launch(invert, x, y); }

int main(int /*count*/, char **words) {
  const std::map<std::string, void (*)()> cases{
      {"ranges", ranges},      {"kokkos", kokkos},         {"sizes", sizes},
      {"nan", makeNan<float>}, {"nan64", makeNan<double>}, {"infinity", makeInfinity},
      {"passed", passNanOn},   {"fault", fault},           {"long", longRun},
      {"pool", pool}};
  cases.at(words[1])();
  return finish() != 0 ? 1 : 0;
}
