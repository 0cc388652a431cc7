// Driver calls that are newer than our headers, so that only their names are known.
#include "recorder/cuda/calls/DriverCallRows.hpp"

#include <algorithm>

namespace mneme::recorder::cuda {
namespace {

std::string newer(const Site &site) {
  return std::string("the program calls ") + site.data->functionName +
         ", which is newer than Mneme";
}

void changedGraph(const Site &site) { site.graphs->refuseAll(newer(site)); }
void launchedByNewerCall(const Site &site) {
  site.process->recorder->report().dropped("a launch", newer(site));
}
void allocatedByNewerCall(const Site &site) {
  site.process->recorder->report().problem(newer(site) + ", so records lack that memory");
}

void beganNewerCapture(const Site &site) {
  site.process->device.streamCaptures.beginning();
  site.process->device.streamCaptures.began(true);
}
void endedNewerCapture(const Site &site) { site.process->device.streamCaptures.ended(); }

struct Family {
  std::string_view prefix;
  bool gated;
  DriverCall::Handler afterSuccess = nullptr;
};

/// The first row that matches a call's name applies.
constexpr auto Families = std::to_array<Family>({
    {"cuStreamBegin", Gated, beganNewerCapture},
    {"cuStreamEndCaptureTo", Ungated, endedNewerCapture},
    {"cuGraphExec", Ungated, changedGraph},
    {"cuGraphNodeSetEnabled", Ungated, changedGraph},
    {"cuGraphLaunch", Gated, launchedByNewerCall},
    {"cuLaunchHostFunc", Gated},
    {"cuLaunch", Gated, launchedByNewerCall},
    {"cuMemAlloc", Ungated, allocatedByNewerCall},
    {"cuMemcpy", Gated},
    {"cuMemset", Gated},
    {"cuStreamWriteValue", Gated},
    {"cuStreamWaitValue", Gated},
});

} // namespace

std::optional<DriverCall> newerCall(CUpti_CallbackId id, std::string_view name) {
  const auto *family = std::ranges::find_if(
      Families, [name](const Family &each) { return name.starts_with(each.prefix); });
  if (family == Families.end() || name.find("Get") != std::string_view::npos)
    return std::nullopt;
  // An id that our headers have is an older call's, except that cuStreamBeginCaptureToCig has taken
  // over the id of a call that was withdrawn.
  if (id < CUPTI_DRIVER_TRACE_CBID_SIZE && family->afterSuccess != beganNewerCapture)
    return std::nullopt;
  return DriverCall{.id = id, .gated = family->gated, .afterSuccess = family->afterSuccess};
}

} // namespace mneme::recorder::cuda
