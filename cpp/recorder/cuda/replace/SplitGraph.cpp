#include "recorder/cuda/replace/SplitGraph.hpp"

#include "recorder/cuda/chains/Chain.hpp"
#include "recorder/cuda/replace/StandIn.hpp"

#include <algorithm>

namespace mneme::recorder::cuda {
namespace {

/// For each node, whether all others run before it or after it. Splitting the graph at any other
/// node would keep branches from running side by side, which they may rely on.
std::vector<bool> runAlone(std::span<const GraphNode> nodes) {
  const std::size_t count = nodes.size();
  std::vector<std::size_t> firstDependent(count, count);
  std::vector<bool> alone(count);
  // From here on, every later node depends on one that is no earlier.
  std::ptrdiff_t latest = std::ssize(nodes);
  for (std::size_t place = count; place-- > 0;) {
    alone[place] = std::cmp_greater_equal(latest, place);
    std::ptrdiff_t nearest = -1;
    for (const std::size_t distance : nodes[place].dependencies) {
      firstDependent[place - distance] = place;
      nearest = std::max(nearest, static_cast<std::ptrdiff_t>(place - distance));
    }
    latest = std::min(latest, nearest);
  }
  for (std::size_t place = 0, joined = 0; place < count; ++place) {
    alone[place] = alone[place] && joined <= place;
    joined = std::max(joined, firstDependent[place]);
  }
  return alone;
}

bool isStoodInFor(const GraphNode &node) { return node.enabled && node.replaced.standsIn(); }

} // namespace

std::vector<std::size_t> SplitGraph::placesIn(GraphShadow &shadow) {
  const std::span<GraphNode> nodes = shadow.nodes();
  std::vector<std::size_t> places;
  if (std::ranges::none_of(nodes, isStoodInFor))
    return places;
  const std::vector<bool> alone = runAlone(nodes);
  for (std::size_t place = 0; place < nodes.size(); ++place) {
    if (!isStoodInFor(nodes[place]))
      continue;
    if (alone[place] && shadow.refusal().empty())
      places.push_back(place);
    else
      nodes[place].replaced.decision.leaveAlone(
          "its CUDA graph cannot be split there for the replacement: " +
          (alone[place] ? shadow.refusal() : "other nodes may run beside it"));
  }
  return places;
}

SplitGraph::SplitGraph(Process &process, CUcontext context, std::unique_ptr<GraphStages> stages)
    : process_(&process), context_(context), stages_(std::move(stages)) {
  CUevent event = nullptr;
  MNEME_CUDA_CALL(process.driver, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  lastLaunch_.reset(event, process.driver.cuEventDestroy);
}

void SplitGraph::submitNext(Process &process, GraphStages &stages, const GraphShadow &shadow,
                            CUcontext context, CUstream stream) {
  const GraphNode &node = shadow.nodes()[stages.nextNode()];
  Ending ending = Ending::Declined;
  if (isStoodInFor(node) && node.chain) {
    ending = standIn(process, node.replaced, node.chain->asLaunch(stream),
                     node.chain->match.arguments());
  } else if (isStoodInFor(node)) {
    const LaunchCall call = LaunchCall::ofNode(node.parameters.kernel, node.copy, stream);
    const CudaLaunch original(process, context, call,
                              process.kernels.resolve(call.handle, context));
    ending = standIn(process, node.replaced, original, original.asOriginal());
  }
  if (ending == Ending::Declined)
    stages.launchNext();
  else
    stages.skipNext();
  if (ending == Ending::Broken)
    throw BrokenReplacement();
}

void SplitGraph::submit(const GraphShadow &shadow, CUstream stream) {
  const Driver &driver = process_->driver;
  MNEME_CUDA_CALL(driver, cuStreamWaitEvent, stream, lastLaunch_.get(), 0);
  for (stages_->rewind(stream); !stages_->hasEnded();)
    submitNext(*process_, *stages_, shadow, context_, stream);
  MNEME_CUDA_CALL(driver, cuEventRecord, lastLaunch_.get(), stream);
}

} // namespace mneme::recorder::cuda
