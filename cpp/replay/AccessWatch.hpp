/// \file
/// Watches how a host kernel uses memory, by making pages fault.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace mneme::replay {

/// Runs a kernel, and returns its time.
using WatchedLaunch = std::function<std::uint64_t()>;
/// A first address, and the address after the last.
using AddressRange = std::array<std::int64_t, 2>;

/// The pages that `launch` writes or, `withReads`, touches, of those in `mapped`, which ascend.
/// Where there are very many, it watches them in groups, and returns whole groups.
std::vector<AddressRange> usedPages(std::span<const AddressRange> mapped,
                                    const WatchedLaunch &launch, bool withReads);

/// The address at which `launch` first uses these mapped pages, if that is a read. Otherwise 0.
std::int64_t firstReadIn(std::span<const AddressRange> pages, const WatchedLaunch &launch);

struct FirstAccess {
  /// 0 if there was none.
  std::int64_t address = 0;
  bool isWrite = false;
};

/// The first access that starts in one of these ranges, which share their pages with memory in use.
///
/// It sees only the first few hundred accesses to those pages, and only on x86-64.
FirstAccess firstAccessIn(std::span<const AddressRange> gaps, const WatchedLaunch &launch);

/// Whether `launch` writes to the bytes before it reads any of them, and later reads what it wrote.
///
/// Only the bytes in the page of `address` are watched, and only for the first 20,000
/// accesses to that page. No other thread may use the page. It is always false on other CPUs than
/// x86-64, since stepping over one instruction needs the trap flag.
bool readsAfterWriting(std::uintptr_t address, std::uint64_t size, const WatchedLaunch &launch);

} // namespace mneme::replay
