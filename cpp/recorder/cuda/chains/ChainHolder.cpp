#include "recorder/cuda/chains/ChainHolder.hpp"

#include "recorder/cuda/OwnCalls.hpp"
#include "recorder/cuda/replace/StandIn.hpp"
#include "snapshot/Threads.hpp"

#include <algorithm>
#include <condition_variable>
#include <unistd.h>

namespace mneme::recorder::cuda {
namespace {

using std::chrono_literals::operator""ms;

constexpr auto Tick = 1ms;
/// The program may be waiting for held work by other means, such as a flag in pinned memory.
constexpr auto LongestHold = 10ms;
/// A chain that holds nothing is forgotten after this long, and the clock then rests.
constexpr auto LongestPause = 1000ms;

/// What the holder shares with its clock and with the exit handler, which outlive it.
struct Keeper {
  std::mutex mutex;
  std::condition_variable hasWork;
  ChainHolder *holder = nullptr;
  bool hasClock = false;
  bool isResting = false;
  const int process = ::getpid();
};

Keeper &keeper() {
  static auto *const only = new Keeper;
  return *only;
}

bool isBoundToItsCall(const CudaLaunch &launch) {
  return std::ranges::any_of(launch.call().attributes, recordsEvent);
}
bool isBoundToItsCall(const Transfer & /*transfer*/) { return false; }

} // namespace

ChainHolder::ChainHolder(Process &process, LaunchReplacer &replacer)
    : process_(&process), replacer_(&replacer) {
  const std::scoped_lock lock(keeper().mutex);
  keeper().holder = this;
}

ChainHolder::~ChainHolder() {
  const std::scoped_lock lock(keeper().mutex);
  keeper().holder = nullptr;
}

void ChainHolder::keepTime() {
  Keeper &shared = keeper();
  std::unique_lock lock(shared.mutex);
  for (auto lastBusy = Clock::now();;) {
    if (shared.holder != nullptr && shared.holder->isBusy()) {
      shared.holder->lookAtTheTime();
      lastBusy = Clock::now();
    }
    shared.isResting = Clock::now() - lastBusy > LongestPause;
    if (shared.isResting)
      shared.hasWork.wait(lock);
    else
      shared.hasWork.wait_for(lock, Tick);
  }
}

void ChainHolder::lookAtTheTime() {
  const Clock::time_point now = Clock::now();
  for (auto hold = holds_.begin(); hold != holds_.end();) {
    for (const Extent block : hold->freedBlocks.take())
      hold->chain.match.noteFreed(block);
    if (hold->chain.match.isSettled() || now - hold->latest > LongestPause)
      hold = conclude(hold);
    else if (hold->held != 0 && now - hold->latest > LongestHold)
      hold = stopHolding(hold, "the program paused in the middle of it");
    else
      ++hold;
  }
}

void ChainHolder::submit(Hold &hold, const Replaced *replaced) {
  if (hold.held == 0)
    return;
  const Driver &driver = process_->driver;
  Recorder &recorder = *process_->recorder;
  const OwnCalls own(driver, hold.context);
  recorder.gate().enter();
  const bool isReplaced =
      replaced != nullptr && standIn(*process_, *replaced, hold.chain.asLaunch(hold.stream),
                                     hold.chain.match.arguments()) != Ending::Declined;
  const std::size_t originals = isReplaced ? 0 : hold.held;
  for (std::size_t at = 0; at < originals + hold.frees.size(); ++at) {
    try {
      if (at < originals)
        hold.chain.kept[at].submit(driver, hold.stream);
      else
        MNEME_CUDA_CALL(driver, cuMemFreeAsync, hold.frees[at - originals], hold.stream);
    } catch (const std::exception &error) {
      recorder.report().problem(std::string("work that was held back has failed: ") + error.what());
    }
  }
  recorder.gate().leave();
  hold.held = 0;
  hold.frees.clear();
}

ChainHolder::Holds::iterator ChainHolder::conclude(Holds::iterator hold) {
  ChainMatch &match = hold->chain.match;
  Replaced replaced;
  if (match.isWhole()) {
    const OwnCalls own(process_->driver, hold->context);
    for (const Extent block : hold->freedBlocks.take())
      match.noteFreed(block);
    replaced = hold->chain.decide(*replacer_, hold->stream);
    if (replaced.isReplaced())
      replacer_->getReady(replaced, hold->chain.asLaunch(hold->stream));
    // The GPU has nothing to do, and could have run the originals as fast as they came.
    if (replaced.isReplaced() && hold->latest - hold->first >= replaced.decision.chosen->time &&
        !process_->device.streamCaptures.areSeen() &&
        process_->driver.cuStreamQuery(hold->stream) == CUDA_SUCCESS)
      ++replaced.decision.replacement->tally.boundByLaunches;
    process_->recorder->replacements().count(replaced.decision);
  } else {
    match.countAsLeft();
  }
  submit(*hold, replaced.isReplaced() ? &replaced : nullptr);
  hold = holds_.erase(hold);
  isBusy_ = !holds_.empty();
  return hold;
}

ChainHolder::Holds::iterator ChainHolder::stopHolding(Holds::iterator hold,
                                                      std::string_view reason) {
  if (hold->chain.match.isWhole())
    return conclude(hold);
  hold->chain.match.giveUp(reason);
  submit(*hold);
  return std::next(hold);
}

ChainHolder::Holds::iterator ChainHolder::find(CUstream stream) {
  CUcontext current = nullptr;
  process_->driver.cuCtxGetCurrent(&current);
  // Other streams wait for the legacy stream, and it for them, without any call.
  for (auto hold = holds_.begin(); hold != holds_.end();) {
    const bool isTied = hold->stream == CU_STREAM_LEGACY || stream == CU_STREAM_LEGACY;
    if (hold->stream == stream ? hold->context != current && stream != CU_STREAM_LEGACY : isTied)
      hold = stopHolding(hold, "work in another stream came in the middle of it");
    else
      ++hold;
  }
  return std::ranges::find_if(
      holds_, [&](const Hold &each) { return each.stream == stream && each.context == current; });
}

template <class Work> bool ChainHolder::extend(Hold &hold, const Work &work) {
  ChainMatch &match = hold.chain.match;
  for (const Extent block : hold.freedBlocks.take())
    match.noteFreed(block);
  if (!hold.chain.extend(work))
    return false;
  if (hold.stream == CU_STREAM_PER_THREAD) // No other thread could submit the work.
    match.giveUp("it is in a thread's own default stream, where nothing can be held back");
  else if (isBoundToItsCall(work))
    match.giveUp("one of its launches records an event, and so cannot be held back");
  else if (const char *refusal = replacer_->whyNotStandIn())
    match.giveUp(refusal);
  hold.latest = Clock::now();
  return true;
}

template <class Work> bool ChainHolder::takeWork(const Work &work, CUstream stream, bool mayStart) {
  stream = stream != nullptr ? stream : CU_STREAM_LEGACY;
  Keeper &shared = keeper();
  const std::scoped_lock lock(shared.mutex);
  auto hold = find(stream);
  try {
    if (hold != holds_.end() && !extend(*hold, work))
      conclude(std::exchange(hold, holds_.end()));
    if (hold == holds_.end()) {
      CUcontext current = nullptr;
      if (!mayStart || process_->driver.cuCtxGetCurrent(&current) != CUDA_SUCCESS)
        return false;
      hold = holds_.emplace(holds_.end(), *process_, current, stream);
      if (!extend(*hold, work)) {
        holds_.erase(hold);
        return false;
      }
    }
    if (!shared.hasClock) {
      startDetached(keepTime);
      shared.hasClock = true;
      // It is later than the CUDA runtime's handler, and so runs before that.
      static_cast<void>(std::atexit([] {
        if (keeper().process == ::getpid() && keeper().holder != nullptr)
          keeper().holder->interrupt("exit");
      }));
    }
  } catch (const std::exception &) {
    if (hold != holds_.end()) {
      submit(*hold);
      holds_.erase(hold);
    }
    throw;
  }
  isBusy_ = true;
  if (shared.isResting)
    shared.hasWork.notify_one();

  const bool isHeld = hold->chain.match.mayBeReplaced();
  hold->held += isHeld ? 1 : 0;
  if (hold->chain.match.isSettled())
    conclude(hold);
  else if (!isHeld)
    submit(*hold);
  return isHeld;
}

template bool ChainHolder::takeWork(const CudaLaunch &, CUstream, bool);
template bool ChainHolder::takeWork(const Transfer &, CUstream, bool);

bool ChainHolder::takeFree(Extent extent, CUstream stream) {
  if (!isBusy_)
    return false;
  const std::scoped_lock lock(keeper().mutex);
  const auto hold = find(stream != nullptr ? stream : CU_STREAM_LEGACY);
  if (hold == holds_.end() || hold->held == 0)
    return false;
  hold->chain.match.noteFreed(extent);
  hold->frees.push_back(toInteger(extent.begin));
  if (hold->chain.match.isSettled())
    conclude(hold);
  return true;
}

void ChainHolder::noteFreeing(Extent extent) {
  const std::scoped_lock lock(keeper().mutex);
  for (Hold &each : holds_)
    each.chain.match.noteFreed(extent);
}

void ChainHolder::interrupt(std::string_view call) {
  if (!isBusy_)
    return;
  const std::scoped_lock lock(keeper().mutex);
  const std::string reason = "the program called " + std::string(call) + " in the middle of it";
  for (auto hold = holds_.begin(); hold != holds_.end();)
    hold = stopHolding(hold, reason);
}

bool ChainHolder::holds(const void *handle) {
  const std::scoped_lock lock(keeper().mutex);
  return std::ranges::any_of(holds_, [&](const Hold &hold) {
    return std::ranges::any_of(hold.chain.kept, [&](const KeptWork &each) {
      const CudaLaunch *launch = each.launch();
      return launch != nullptr &&
             (launch->call().handle == handle || launch->resolved().function == handle);
    });
  });
}

} // namespace mneme::recorder::cuda
