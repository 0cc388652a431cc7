#include "runtime/ProcessWide.hpp"
#include "runtime/RecorderLink.hpp"

#include <atomic>
#include <ranges>
#include <stdexcept>

namespace mneme {
namespace {

struct OpenScope {
  runtime::Scope scope;
  std::uint64_t id;
  std::uint64_t thread;
  bool allThreads;
};

/// One list for all threads, oldest first: a coroutine or a Python generator may close a scope out
/// of order, or on another thread.
struct OpenScopes {
  std::mutex mutex;
  std::vector<OpenScope> list;
  std::uint64_t lastId = 0;
};

/// A number for the calling thread. Unlike a thread's id, it is never reused.
std::uint64_t threadNumber() {
  static std::atomic<std::uint64_t> last{0};
  thread_local const std::uint64_t number = ++last;
  return number;
}

std::uint64_t open(runtime::Scope scope, bool allThreads) {
  if (runtime::recorderHooks() == nullptr)
    return 0;
  auto &scopes = runtime::processWide<OpenScopes>();
  const std::scoped_lock lock(scopes.mutex);
  scopes.list.push_back(
      {.scope = scope, .id = ++scopes.lastId, .thread = threadNumber(), .allThreads = allThreads});
  return scopes.lastId;
}

} // namespace

std::uint64_t detail::openScope(bool enabled, bool allThreads) {
  return open({.kernel = nullptr, .resolver = nullptr, .enabled = enabled}, allThreads);
}

std::uint64_t detail::openKernelScope(const void *kernel, KernelResolver resolver, bool enabled) {
  if (kernel == nullptr)
    throw std::invalid_argument("mneme::record_scope: the kernel pointer is null");
  return open({.kernel = kernel, .resolver = resolver, .enabled = enabled}, false);
}

void detail::closeScope(std::uint64_t id) noexcept {
  if (id == 0)
    return;
  auto &scopes = runtime::processWide<OpenScopes>();
  const std::scoped_lock lock(scopes.mutex);
  std::erase_if(scopes.list, [id](const OpenScope &open) { return open.id == id; });
}

std::vector<runtime::Scope> runtime::activeScopes() {
  const std::uint64_t thread = threadNumber();
  std::vector<Scope> active;
  auto &scopes = processWide<OpenScopes>();
  const std::scoped_lock lock(scopes.mutex);
  for (const OpenScope &open : std::views::reverse(scopes.list))
    if (open.thread == thread)
      active.push_back(open.scope);
  for (const OpenScope &open : std::views::reverse(scopes.list))
    if (open.thread != thread && open.allThreads)
      active.push_back(open.scope);
  return active;
}

} // namespace mneme
