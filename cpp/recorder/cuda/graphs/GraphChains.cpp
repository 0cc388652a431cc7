#include "recorder/cuda/graphs/GraphChains.hpp"

#include "recorder/cuda/chains/Chain.hpp"

#include <algorithm>

namespace mneme::recorder::cuda {
namespace {

bool extendWith(Chain &chain, const GraphNode &node, Process &process, CUcontext context) {
  if (!node.enabled)
    return false;
  if (const auto transfer = transferOf(node, process.recorder->allocations()))
    return chain.extend(*transfer);
  if (node.parameters.type != CU_GRAPH_NODE_TYPE_KERNEL)
    return false;
  const LaunchCall call = LaunchCall::ofNode(node.parameters.kernel, node.copy, nullptr);
  return chain.extend(
      CudaLaunch(process, context, call, process.kernels.resolve(call.handle, context)));
}

/// For each node, whether the next is all that depends on it, and depends on nothing else.
std::vector<bool> linksOf(std::span<const GraphNode> nodes) {
  std::vector<std::size_t> dependents(nodes.size());
  for (std::size_t place = 0; place < nodes.size(); ++place)
    for (const std::size_t distance : nodes[place].dependencies)
      ++dependents[place - distance];
  std::vector<bool> links(nodes.size());
  for (std::size_t place = 0; place + 1 < nodes.size(); ++place)
    links[place] =
        dependents[place] == 1 && nodes[place + 1].dependencies == std::vector<std::size_t>{1};
  return links;
}

/// Null unless a whole chain starts at the first of the nodes.
std::shared_ptr<Chain> chainAt(std::span<const GraphNode> nodes,
                               std::vector<bool>::const_iterator links, Process &process,
                               CUcontext context) {
  auto chain = std::make_shared<Chain>(process);
  for (const GraphNode &node : nodes) {
    if (!extendWith(*chain, node, process, context))
      break;
    for (const Extent block : node.freedAfter)
      chain->match.noteFreed(block);
    if (chain->match.isWhole())
      return chain;
    if (!*links++)
      chain->match.giveUp("other nodes of its CUDA graph branch off it or join it");
  }
  return nullptr;
}

} // namespace

std::optional<Transfer> transferOf(const GraphNode &node, AllocationTable &allocations) {
  std::optional<Transfer> found;
  if (const auto &fill = node.parameters.memset;
      node.parameters.type == CU_GRAPH_NODE_TYPE_MEMSET && fill.height == 1)
    found = Transfer::fill(fill.dst, fill.value, fill.elementSize, fill.width);
  if (const CUDA_MEMCPY3D &copy = node.parameters.memcpy.copyParams;
      node.parameters.type == CU_GRAPH_NODE_TYPE_MEMCPY && copy.Height == 1 && copy.Depth == 1 &&
      copy.srcY + copy.srcZ + copy.dstY + copy.dstZ == 0 &&
      std::ranges::all_of(std::array{copy.srcMemoryType, copy.dstMemoryType}, [](auto type) {
        return type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED;
      }))
    found = Transfer::copy(copy.dstDevice + copy.dstXInBytes, copy.srcDevice + copy.srcXInBytes,
                           copy.WidthInBytes);
  return found && liesOnDevice(*found, allocations) ? found : std::nullopt;
}

void fuseChains(
    Process &process, LaunchReplacer &replacer, GraphShadow &shadow, CUcontext context,
    const std::function<const char *(const CudaLaunch &, const Replaced &)> &obstacleTo) {
  const RelaxedCaptureMode relaxed(process.driver);
  const std::vector<bool> links = linksOf(shadow.nodes());
  for (std::size_t place = 0; place < links.size(); ++place) {
    try {
      const std::shared_ptr<Chain> chain =
          chainAt(shadow.nodes().subspan(place), links.begin() + static_cast<std::ptrdiff_t>(place),
                  process, context);
      if (!chain)
        continue;
      Replaced replaced = chain->decide(replacer, nullptr);
      if (!shadow.refusal().empty())
        replaced.decision.leaveAlone("its CUDA graph cannot be rebuilt: " + shadow.refusal());
      for (const KeptWork &each : chain->kept)
        if (const char *obstacle = replaced.isReplaced() && each.launch() != nullptr
                                       ? obstacleTo(*each.launch(), replaced)
                                       : nullptr)
          replaced.decision.leaveAlone(obstacle);
      shadow.fuse(place, chain->match.length(), chain, replaced);
      place += chain->match.length() - 1;
    } catch (const std::exception &error) {
      process.recorder->report().dropped("a CUDA graph", error.what());
    }
  }
}

} // namespace mneme::recorder::cuda
