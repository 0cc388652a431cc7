#include "recorder/memory/CopyRing.hpp"

#include "snapshot/Threads.hpp"

#include <condition_variable>
#include <deque>
#include <optional>
#include <sys/mman.h>
#include <utility>

namespace mneme::recorder {
namespace {

/// Slots beyond one for each thread, so that copying runs ahead.
constexpr std::size_t SpareSlots = 4;
/// The bus is idle after each wait, so several copies share one. This must be below SpareSlots.
constexpr std::size_t CopiesPerWait = 3;
/// MADV_POPULATE_WRITE, which older headers lack. Linux before 5.14 refuses it, which does no harm.
constexpr int PopulatePages = 23;
/// This many keep up with the bus. The thread that copies is then the limit, and is 10% slower if
/// it has to share its CPU with another.
constexpr unsigned MostConsumers = MostThreads - 1;

std::vector<Batch> cutIntoBatches(std::span<const Extent> pieces) {
  std::vector<Batch> batches;
  for (std::size_t first = 0, end = 0; first < pieces.size(); first = end) {
    std::uint64_t size = pieces[end++].size();
    while (end < pieces.size() && (size += pieces[end].size()) <= Device::SlotSize)
      ++end;
    batches.push_back({.first = first, .pieces = pieces.subspan(first, end - first)});
  }
  return batches;
}

template <class Item> class Queue {
public:
  void push(Item item) {
    const std::scoped_lock lock(mutex_);
    items_.push_back(item);
    changed_.notify_one();
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    changed_.notify_all();
  }

  /// Returns nothing if the queue is empty, and is either closed or not to be waited for.
  std::optional<Item> pop(bool wait) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !wait || closed_ || !items_.empty(); });
    if (items_.empty())
      return std::nullopt;
    const Item item = items_.front();
    items_.pop_front();
    return item;
  }

private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> items_;
  bool closed_ = false;
};

template <class Item> struct CloseOnExit {
  Queue<Item> *queue;
  ~CloseOnExit() { queue->close(); }
};

} // namespace

void streamThroughRing(Device &device, std::span<const Extent> pieces,
                       const std::function<void(unsigned, const Batch &)> &consume) {
  std::vector<Batch> batches = cutIntoBatches(pieces);
  const std::size_t most = std::min(usableThreads(), MostConsumers);
  const std::size_t wanted = batches.size() > 1 ? std::min(batches.size(), most) : 0;
  const bool threadsCopy = device.isReadableByAnyThread();
  Queue<Batch> filled;
  Queue<char *> free;
  std::vector<char *> memory(wanted == 0 ? 0 : std::min(batches.size(), wanted + SpareSlots));
  for (std::size_t index = 0; index < memory.size(); ++index)
    memory[index] = device.Device::slot(index);
  ThreadGroup threads(static_cast<unsigned>(wanted), [&](unsigned lane) {
    const CloseOnExit<char *> stopsTheCopying{&free};
    // Most of the cost of a new slot is that of its pages, which the threads fetch side by side.
    for (std::size_t index = lane; index < memory.size(); index += wanted)
      ::madvise(memory[index], Device::SlotSize, PopulatePages);
    while (const std::optional<Batch> batch = filled.pop(true)) {
      if (threadsCopy)
        device.gather(batch->pieces, batch->bytes);
      consume(lane, *batch);
      free.push(batch->bytes);
    }
  });
  {
    const CloseOnExit<Batch> endsTheThreads{&filled};
    std::size_t slots = 0;
    std::vector<Batch> copying;
    std::vector<Batch> copied;
    const auto handOver = [&] {
      for (const Batch &each : std::exchange(copied, {}))
        filled.push(each);
    };
    for (Batch &batch : batches) {
      // Slots are costly to make, so one is added only when none is free.
      const bool ringIsFull = slots == threads.size() + SpareSlots;
      const std::optional<char *> slot = free.pop(ringIsFull);
      if (!slot && ringIsFull) // A thread has failed.
        break;
      batch.bytes = slot ? *slot : device.slot(slots++);
      if (threads.size() == 0) {
        device.gather(batch.pieces, batch.bytes);
        consume(0, batch);
        free.push(batch.bytes);
      } else if (threadsCopy) {
        filled.push(batch);
      } else {
        // Waking a thread takes a third as long as a copy, so it is done while the next copy runs.
        device.startGather(batch.pieces, batch.bytes);
        handOver();
        copying.push_back(batch);
        if (copying.size() == CopiesPerWait || &batch == &batches.back()) {
          device.finishGather();
          copied.swap(copying);
        }
      }
    }
    handOver();
  }
  threads.join();
}

} // namespace mneme::recorder
