#include "replay/Breakpoints.hpp"

#include "replay/Handler.hpp"

#include <algorithm>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>
#include <utility>

namespace mneme::replay {

#ifdef __x86_64__
namespace {

constexpr std::uint8_t Trap = 0xCC;

struct Breakpoint {
  std::uint8_t *at;
  std::uint8_t replaced;
  bool wasHit = false;
};

/// A signal handler takes no argument of ours.
std::vector<Breakpoint> breakpoints;

void onTrap(int signal, siginfo_t * /*info*/, void *context) {
  greg_t &next = static_cast<ucontext_t *>(context)->uc_mcontext.gregs[REG_RIP];
  auto *trap = reinterpret_cast<std::uint8_t *>(next - 1);
  const auto found = std::ranges::find(breakpoints, trap, &Breakpoint::at);
  --next;
  if (found == breakpoints.end()) {
    (void)std::signal(signal, SIG_DFL); // The kernel's own trap happens again, and is fatal.
    return;
  }
  *trap = found->replaced;
  found->wasHit = true;
}

/// The breakpoints are in the code for as long as it lives.
class Armed {
public:
  explicit Armed(const std::vector<std::uintptr_t> &addresses)
      : start_(addresses.front() - (addresses.front() % ::getpagesize())),
        size_(addresses.back() + 1 - start_) {
    breakpoints.clear();
    if (protect(PROT_WRITE))
      for (const std::uintptr_t address : addresses) {
        auto *at = reinterpret_cast<std::uint8_t *>(address);
        breakpoints.push_back({.at = at, .replaced = std::exchange(*at, Trap)});
      }
  }
  Armed(const Armed &) = delete;
  Armed &operator=(const Armed &) = delete;
  ~Armed() {
    for (const Breakpoint &each : breakpoints)
      *each.at = each.replaced;
    protect(0);
  }

private:
  bool protect(int more) const {
    return ::mprotect(reinterpret_cast<void *>(start_), size_, PROT_READ | PROT_EXEC | more) == 0;
  }

  std::uintptr_t start_;
  std::size_t size_;
};

} // namespace
#endif

std::vector<std::uintptr_t> reachedAmong(const std::vector<std::uintptr_t> &addresses,
                                         const std::function<void()> &launch) {
  std::vector<std::uintptr_t> reached = addresses;
#ifdef __x86_64__
  if (!addresses.empty()) {
    const Handler traps(SIGTRAP, onTrap);
    const Armed armed(addresses);
    launch();
    for (const Breakpoint &each : breakpoints)
      if (!each.wasHit)
        std::erase(reached, reinterpret_cast<std::uintptr_t>(each.at));
    return reached;
  }
#endif
  launch();
  return reached;
}

} // namespace mneme::replay
