#pragma once

#include "recorder/cuda/Process.hpp"
#include "recorder/cuda/graphs/GraphStages.hpp"
#include "recorder/cuda/replace/GraphReplacer.hpp"
#include "recorder/cuda/replace/SplitGraph.hpp"

namespace mneme::recorder::cuda {

/// Records kernel nodes. When the policy chooses one, the graph is run here, in stages, and the
/// application's own call is given an empty graph to launch. So each node runs once, and nothing
/// has to be undone. Any thread may use it.
class GraphRecorder {
public:
  /// The application's call of cuGraphLaunch.
  struct Call {
    /// The parameter that the driver reads when the callback has returned.
    CUgraphExec *executable;
    CUstream stream;
    CUcontext context;
    bool perThreadStream;
    /// CUPTI's activity records for the graph's nodes have it too.
    std::uint32_t number;
  };

  GraphRecorder(Process &process, LaunchReplacer &replacer)
      : process_(&process), replacer_(&replacer) {}

  void instantiated(CUgraphExec executable, CUgraph graph, CUcontext context);
  void updated(CUgraphExec executable, CUgraph graph);
  void changed(CUgraphExec executable, CUgraphNode name, const CUgraphNodeParams &parameters);
  void enabled(CUgraphExec executable, CUgraphNode name, bool isEnabled);
  /// For a change that cannot be traced to one graph.
  void refuseAll(const std::string &why);
  void destroying(CUgraphExec executable);
  void contextDestroyed(CUcontext context);

  /// Call it with the gate open.
  void launching(const Call &call);
  /// Takes the parameter of each cuGraphLaunch that is called from within a callback.
  static void launchingOwn(CUgraphExec *executable);

  ConditionalBodies conditionalBodies;

private:
  struct Entry {
    Entry(const Driver &driver, const ConditionalBodies &bodies, CUgraphExec executable,
          CUgraph graph, CUcontext owner)
        : context(owner), shadow(driver, bodies, executable, graph) {}

    CUcontext context;
    std::mutex mutex; ///< Guards the rest.
    GraphShadow shadow;
    OwnedExecutable nothing;
    /// The stages are kept beyond the launch if they may still be running.
    std::unique_ptr<GraphStages> stages;
    /// The nodes that replacements stand in for, and what runs the graph if there are any. Both are
    /// worked out at the first launch after a change.
    std::optional<std::vector<std::size_t>> standIns;
    std::optional<SplitGraph> split;
  };
  struct Chosen {
    std::size_t place;
    ResolvedKernel resolved;
    Choice choice;
  };

  std::shared_ptr<Entry> find(CUgraphExec executable);
  void update(CUgraphExec executable, const std::function<void(Entry &)> &change);
  /// Nothing unless this is `mneme run`.
  std::optional<GraphReplacer> replacerOf(CUgraphExec executable, Entry &entry);
  /// Counts the launch of a node, and submits the copies of its replacement's constants.
  std::optional<Sample> countReplaced(const GraphNode &node, std::set<const LoadedCase *> &current,
                                      CUstream stream);
  std::vector<Chosen> choose(GraphShadow &shadow, const Call &call);
  /// The nodes at those places and the stand-ins each get a stage.
  std::unique_ptr<GraphStages> prepare(Entry &entry, std::span<const std::size_t> captured,
                                       const Call &call);
  void noteFrees(GraphShadow &shadow);
  /// It refuses the graph if the kernel cannot run in a stage.
  ResolvedKernel resolve(GraphShadow &shadow, const GraphNode &node, const Call &call);
  /// Calls `visit` if the node is a step. Returns false for a copy that is none.
  bool visitStep(GraphShadow &shadow, std::size_t place, const Call &call,
                 const std::function<void(const Step &)> &visit);
  void recordSteps(Entry &entry, const Call &call);
  void findStandIns(Entry &entry, const Call &call);
  void runSplit(Entry &entry, SplitGraph &split, const Call &call);
  /// It removes from `chosen` the nodes that it has dealt with.
  void run(Entry &entry, std::span<const Chosen> &chosen, const Call &call);
  /// Runs the graph with the gate closed. \param runNext Submits the next stage, and returns
  /// whether the device is known to be idle.
  void runInStages(Entry &entry, std::span<const std::size_t> captured, const Call &call,
                   const std::function<bool(GraphStages &)> &runNext);
  bool finish(GraphStages &stages, const Call &call);

  Process *process_;
  LaunchReplacer *replacer_;
  std::mutex mutex_; ///< Guards the rest. Never held across a driver call.
  std::map<CUgraphExec, std::shared_ptr<Entry>> entries_;
  /// Entries whose context was destroyed. Their handles ended with it, and must not be destroyed
  /// again.
  std::vector<std::shared_ptr<Entry>> orphans_;
};

} // namespace mneme::recorder::cuda
