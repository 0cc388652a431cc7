#include "recorder/cuda/graphs/GraphRecorder.hpp"

#include "recorder/cuda/CudaLaunch.hpp"
#include "recorder/cuda/chains/Chain.hpp"
#include "recorder/cuda/graphs/GraphChains.hpp"
#include "recorder/cuda/graphs/NodeParameters.hpp"
#include "recorder/sequence/SequenceCapture.hpp"

namespace mneme::recorder::cuda {
namespace {

constexpr const char *RanInPart = "a CUDA graph ran only in part, so its launch fails: ";

/// Set while this thread tests that the driver launches what a callback puts in its parameter.
thread_local CUgraphExec trialSubstitute = nullptr;

// CUPTI does not promise that, and without it the application's graph would run twice.
bool canSubstitute(const Driver &driver, const GraphRecorder::Call &call, CUgraphExec nothing) {
  trialSubstitute = nothing;
  const auto launch = call.perThreadStream ? driver.cuGraphLaunchPerThread : driver.cuGraphLaunch;
  const CUresult result = launch(nullptr, call.stream);
  trialSubstitute = nullptr;
  return result == CUDA_SUCCESS;
}

LaunchCall launchOfNode(const GraphNode &node, CUstream stream) {
  return LaunchCall::ofNode(node.parameters.kernel, node.copy, stream);
}

Obstructed refusalBecause(const std::string &why) {
  return Obstructed("its CUDA graph cannot be run node by node: " + why);
}

} // namespace

void GraphRecorder::instantiated(CUgraphExec executable, CUgraph graph, CUcontext context) {
  auto entry =
      std::make_shared<Entry>(process_->driver, conditionalBodies, executable, graph, context);
  noteFrees(entry->shadow);
  if (auto replacer = replacerOf(executable, *entry))
    replacer->instantiated();
  const std::scoped_lock lock(mutex_);
  std::swap(entries_[executable], entry);
}

void GraphRecorder::noteFrees(GraphShadow &shadow) {
  for (GraphNode &node : shadow.nodes())
    node.freedAfter = process_->capturedFrees.take(node.source);
}

std::shared_ptr<GraphRecorder::Entry> GraphRecorder::find(CUgraphExec executable) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(executable);
  return found == entries_.end() ? nullptr : found->second;
}

std::optional<GraphReplacer> GraphRecorder::replacerOf(CUgraphExec executable, Entry &entry) {
  if (!process_->recorder->config().isReplacing())
    return std::nullopt;
  return GraphReplacer(*process_, *replacer_, executable, entry.context, entry.shadow);
}

void GraphRecorder::update(CUgraphExec executable, const std::function<void(Entry &)> &change) {
  if (const std::shared_ptr<Entry> entry = find(executable)) {
    const std::scoped_lock lock(entry->mutex);
    entry->standIns.reset();
    entry->shadow.unfuse();
    for (GraphNode &node : entry->shadow.nodes()) // Any node may now read any array.
      node.freedAfter.clear();
    change(*entry);
  }
}

void GraphRecorder::updated(CUgraphExec executable, CUgraph graph) {
  update(executable, [&](Entry &entry) {
    std::optional<GraphReplacer> replacer = replacerOf(executable, entry);
    if (!entry.shadow.update(graph))
      for (GraphNode &node : entry.shadow.nodes())
        node.replaced.decision.leaveAlone(entry.shadow.refusal());
    else if (replacer)
      replacer->updated(graph);
    noteFrees(entry.shadow);
  });
}

void GraphRecorder::changed(CUgraphExec executable, CUgraphNode name,
                            const CUgraphNodeParams &parameters) {
  update(executable, [&](Entry &entry) {
    std::optional<GraphReplacer> replacer = replacerOf(executable, entry);
    if (entry.shadow.update(name, parameters) && replacer)
      replacer->changed(name, parameters);
  });
}

void GraphRecorder::enabled(CUgraphExec executable, CUgraphNode name, bool isEnabled) {
  update(executable, [&](Entry &entry) { entry.shadow.enable(name, isEnabled); });
}

void GraphRecorder::refuseAll(const std::string &why) {
  std::unique_lock lock(mutex_);
  const auto all = entries_;
  lock.unlock();
  for (const auto &[executable, entry] : all)
    update(executable, [&](Entry &each) { each.shadow.refuse(why); });
}

void GraphRecorder::destroying(CUgraphExec executable) {
  const std::shared_ptr<Entry> outlivesTheLock = find(executable);
  const std::scoped_lock lock(mutex_);
  entries_.erase(executable);
}

void GraphRecorder::contextDestroyed(CUcontext context) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [&](const auto &entry) {
    if (entry.second->context == context)
      orphans_.push_back(entry.second);
    return entry.second->context == context;
  });
}

void GraphRecorder::launchingOwn(CUgraphExec *executable) {
  if (trialSubstitute != nullptr)
    *executable = trialSubstitute;
}

void GraphRecorder::launching(const Call &call) {
  Recorder &recorder = *process_->recorder;
  if (*call.executable == nullptr || process_->isCapturing(call.stream))
    return;
  const std::shared_ptr<Entry> entry = find(*call.executable);
  if (!entry) {
    recorder.report().dropped("a CUDA graph", "the instantiation of its graph was not seen");
    return;
  }
  const std::scoped_lock lock(entry->mutex);
  if (entry->shadow.nodes().empty() && !entry->shadow.refusal().empty())
    recorder.report().dropped("a CUDA graph", refusalBecause(entry->shadow.refusal()).what());
  if (!entry->standIns)
    findStandIns(*entry, call);
  if (recorder.sequences() != nullptr) {
    recordSteps(*entry, call);
    return;
  }
  CUgraphExec original = *call.executable;
  const std::vector<Chosen> chosen = choose(entry->shadow, call);
  std::span<const Chosen> left = chosen;
  try {
    if (!left.empty())
      run(*entry, left, call);
  } catch (const std::exception &error) {
    for (const Chosen &each : left)
      recorder.drop(each.choice, error);
  }
  if (entry->split && *call.executable == original)
    runSplit(*entry, *entry->split, call);
}

void GraphRecorder::findStandIns(Entry &entry, const Call &call) {
  const auto find = [&] {
    if (auto replacer = replacerOf(*call.executable, entry))
      replacer->fuse();
    entry.standIns = SplitGraph::placesIn(entry.shadow);
    return !entry.standIns->empty() ||
           std::ranges::any_of(entry.shadow.nodes(), [](const GraphNode &each) {
             return each.chain && each.replaced.isReplaced();
           });
  };
  entry.split.reset();
  try {
    const RelaxedCaptureMode relaxed(process_->driver);
    if (find())
      entry.split.emplace(*process_, call.context, prepare(entry, {}, call));
  } catch (const std::exception &error) {
    entry.shadow.refuse(error.what());
    find();
  }
}

void GraphRecorder::runSplit(Entry &entry, SplitGraph &split, const Call &call) {
  Recorder &recorder = *process_->recorder;
  recorder.gate().enter();
  try {
    split.submit(entry.shadow, call.stream);
    *call.executable = entry.nothing.get();
  } catch (const std::exception &error) {
    recorder.report().problem(RanInPart + std::string(error.what()));
    *call.executable = nullptr;
  }
  recorder.gate().leave();
}

std::optional<Sample> GraphRecorder::countReplaced(const GraphNode &node,
                                                   std::set<const LoadedCase *> &current,
                                                   CUstream stream) {
  const auto &[decision, loaded] = node.replaced;
  if (node.replaced.isReplaced() && !loaded->constants.empty() && current.insert(loaded).second)
    replacer_->copyConstants(*loaded, stream);
  return process_->recorder->replacements().count(decision);
}

ResolvedKernel GraphRecorder::resolve(GraphShadow &shadow, const GraphNode &node,
                                      const Call &call) {
  CUcontext context = process_->device.greenContexts.ownerOf(node.parameters.kernel.ctx);
  if (context != nullptr && context != call.context)
    shadow.refuse("it has a kernel of another context or GPU");
  const ResolvedKernel resolved =
      process_->kernels.resolve(handleOf(node), context != nullptr ? context : call.context);
  if (resolved.traits.launchesWork)
    shadow.refuse("one of its kernels launches work from the device");
  return resolved;
}

bool GraphRecorder::visitStep(GraphShadow &shadow, std::size_t place, const Call &call,
                              const std::function<void(const Step &)> &visit) {
  const GraphNode &node = shadow.nodes()[place];
  if (!node.enabled)
    return true;
  if (node.parameters.type == CU_GRAPH_NODE_TYPE_KERNEL) {
    const LaunchCall launch = launchOfNode(node, call.stream);
    const CudaLaunch described(*process_, call.context, launch, resolve(shadow, node, call));
    visit(Step(*described.resolved().kernel, described));
  } else if (const auto transfer = transferOf(node, process_->recorder->allocations())) {
    visit(Step(*transfer, transfer->asWork()));
  } else {
    return node.parameters.type != CU_GRAPH_NODE_TYPE_MEMCPY;
  }
  return true;
}

void GraphRecorder::recordSteps(Entry &entry, const Call &call) {
  Sequences &sequences = *process_->recorder->sequences();
  const StepSite site = siteOfStep(*process_, call.stream);
  std::map<std::size_t, Turn> turns;
  std::vector<std::size_t> places;
  bool hasOtherCopies = false;
  try {
    for (std::size_t place = 0; place < entry.shadow.nodes().size(); ++place)
      hasOtherCopies |= !visitStep(entry.shadow, place, call, [&](const Step &step) {
        if (auto turn = sequences.admit(step, site)) {
          turns.emplace(place, std::move(*turn));
          places.push_back(place);
        }
      });
    if (!turns.empty())
      runInStages(entry, places, call, [&](GraphStages &stages) {
        const std::size_t place = stages.nextNode();
        const auto turn = turns.find(place);
        bool isOpen = false;
        if (turn != turns.end())
          visitStep(entry.shadow, place, call, [&](const Step &step) {
            isOpen = turn->second.capture->beforeStep(step, site);
          });
        stages.launchNext();
        if (isOpen)
          turn->second.capture->afterStep(Recorder::Outcome::Submitted, turn->second.ending);
        return false;
      });
  } catch (const std::exception &error) {
    for (const auto &[place, turn] : turns)
      turn.capture->drop(error);
  }
  if (hasOtherCopies)
    for (const auto &[place, turn] : turns)
      turn.capture->noteCall("a copy in a CUDA graph");
}

std::vector<GraphRecorder::Chosen> GraphRecorder::choose(GraphShadow &shadow, const Call &call) {
  Recorder &recorder = *process_->recorder;
  const bool capturesNothing = recorder.config().isReplacing() && recorder.config().samples == 0;
  std::set<const LoadedCase *> withCurrentConstants;
  std::vector<Chosen> chosen;
  std::vector<std::pair<LaunchCall, ResolvedKernel>> surveyed;
  for (std::size_t place = 0; place < shadow.nodes().size(); ++place) {
    const GraphNode &node = shadow.nodes()[place];
    for (CUfunction handle : node.conditionalKernels)
      process_->drop(handle, "it is in the body of a CUDA graph's conditional node");
    if ((node.parameters.type != CU_GRAPH_NODE_TYPE_KERNEL && !node.chain) || !node.enabled)
      continue;
    try {
      const std::optional<Sample> sample = countReplaced(node, withCurrentConstants, call.stream);
      if (capturesNothing || node.chain)
        continue;
      const LaunchCall launch = launchOfNode(node, call.stream);
      const ResolvedKernel resolved = resolve(shadow, node, call);
      const CudaLaunch described(*process_, call.context, launch, resolved);
      if (recorder.config().survey)
        surveyed.emplace_back(launch, resolved);
      else if (const auto choice = recorder.choose(*resolved.kernel, described, sample))
        chosen.push_back({.place = place, .resolved = resolved, .choice = *choice});
    } catch (const std::exception &error) {
      process_->drop(handleOf(node), error.what());
    }
  }
  // Any node may have given a reason to refuse the whole graph.
  for (const auto &[launch, resolved] : surveyed) {
    const std::string obstacle =
        shadow.refusal().empty() ? "" : refusalBecause(shadow.refusal()).what();
    const CudaLaunch described(*process_, call.context, launch, resolved);
    recorder.survey().hold(call.number, recorder.countInSurvey(*resolved.kernel, described,
                                                               identityOf(call.stream), obstacle));
  }
  return chosen;
}

std::unique_ptr<GraphStages>
GraphRecorder::prepare(Entry &entry, std::span<const std::size_t> captured, const Call &call) {
  const Driver &driver = process_->driver;
  std::vector<std::size_t> places = entry.standIns.value_or(std::vector<std::size_t>());
  std::ranges::copy(captured, std::back_inserter(places));
  try {
    expectStreamIn(call.context, *process_, call.stream);
    if (!entry.nothing)
      entry.nothing = instantiateNothing(driver);
    if (!canSubstitute(driver, call, entry.nothing.get()))
      throw std::runtime_error("this driver does not let Mneme stand in for a graph's launch");
    // The stages must run what the executable graph would.
    std::vector<GraphNode> nodes(entry.shadow.nodes().begin(), entry.shadow.nodes().end());
    std::deque<Substitution> substitutions;
    for (GraphNode &node : nodes) {
      if (!node.replaced.isReplaced() || node.replaced.standsIn())
        continue;
      const auto substitute = [&](const CudaLaunch &original, const OriginalArguments &given) {
        substitutions
            .emplace_back(*node.replaced.decision.chosen, *node.replaced.loaded, original, given)
            .applyToNode(node.parameters.kernel);
      };
      if (node.chain) {
        node.parameters = nodeParameters(CU_GRAPH_NODE_TYPE_KERNEL);
        node.copy = nullptr;
        substitute(node.chain->asLaunch(call.stream), node.chain->match.arguments());
        continue;
      }
      const LaunchCall launch = launchOfNode(node, call.stream);
      const CudaLaunch original(*process_, call.context, launch,
                                process_->kernels.resolve(launch.handle, call.context));
      substitute(original, original.asOriginal());
    }
    return std::make_unique<GraphStages>(driver, call.context, call.stream, nodes, places,
                                         captured.empty());
  } catch (const std::exception &error) {
    entry.shadow.refuse(error.what());
    throw refusalBecause(error.what());
  }
}

void GraphRecorder::runInStages(Entry &entry, std::span<const std::size_t> captured,
                                const Call &call,
                                const std::function<bool(GraphStages &)> &runNext) {
  if (!entry.shadow.refusal().empty())
    throw refusalBecause(entry.shadow.refusal());
  const ClosedGate gate = process_->recorder->closeGate(process_->device);
  process_->device.synchronize();
  entry.stages = prepare(entry, captured, call);
  GraphStages &stages = *entry.stages;
  try {
    while (!stages.hasEnded())
      if (!runNext(
              stages)) // A stage that waits for a later one must not have that queued behind it.
        process_->device.synchronize();
    entry.stages.reset();
    *call.executable = entry.nothing.get();
  } catch (const BrokenReplacement &) {
    *call.executable = nullptr;
    throw;
  } catch (const std::exception &) {
    if (stages.hasStarted())
      *call.executable = finish(stages, call) ? entry.nothing.get() : nullptr;
    throw;
  }
}

// The nodes that are left must run, whatever went wrong. If they cannot, the application's call has
// to fail, which it does by itself after a kernel's fault.
bool GraphRecorder::finish(GraphStages &stages, const Call &call) {
  try {
    stages.launchTheRest();
    return true;
  } catch (const std::exception &error) {
    const CUresult state = process_->driver.cuStreamQuery(call.stream);
    if (state != CUDA_SUCCESS && state != CUDA_ERROR_NOT_READY)
      return true;
    process_->recorder->report().problem(RanInPart + std::string(error.what()));
    return false;
  }
}

void GraphRecorder::run(Entry &entry, std::span<const Chosen> &chosen, const Call &call) {
  Recorder &recorder = *process_->recorder;
  std::vector<std::size_t> places(chosen.size());
  std::ranges::transform(chosen, places.begin(), &Chosen::place);
  runInStages(entry, places, call, [&](GraphStages &stages) {
    std::unique_ptr<Capture> capture;
    if (!chosen.empty() && chosen.front().place == stages.nextNode()) {
      const auto &[place, resolved, choice] = chosen.front();
      const LaunchCall launch = launchOfNode(entry.shadow.nodes()[place], call.stream);
      capture = recorder.capture(choice, CudaLaunch(*process_, call.context, launch, resolved),
                                 process_->device);
      chosen = chosen.subspan(1);
    }
    try {
      SplitGraph::submitNext(*process_, stages, entry.shadow, call.context, call.stream);
    } catch (const std::exception &) {
      if (capture)
        recorder.endCapture(std::move(capture), Recorder::Outcome::Refused);
      throw;
    }
    return capture && recorder.endCapture(std::move(capture), Recorder::Outcome::Submitted);
  });
}

} // namespace mneme::recorder::cuda
