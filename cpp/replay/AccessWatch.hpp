/// \file
/// Watches how a host kernel uses a few bytes, by making their page fault.
#pragma once

#include <cstdint>
#include <functional>

namespace mneme::replay {

/// Whether `launch` writes to the bytes before it reads any of them, and later reads what it wrote.
///
/// Only the bytes in the page of `address` are watched, and only for the first 20,000
/// accesses to that page. No other thread may use the page. It is always false on other CPUs than
/// x86-64, since stepping over one instruction needs the trap flag.
bool readsAfterWriting(std::uintptr_t address, std::uint64_t size,
                       const std::function<void()> &launch);

} // namespace mneme::replay
