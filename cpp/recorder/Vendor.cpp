#include "recorder/Vendor.hpp"

#include <algorithm>
#include <sstream>
#include <sys/mman.h>

namespace mneme::recorder {

std::string toHex(std::string_view bytes) {
  constexpr std::string_view Digits = "0123456789abcdef";
  std::string text;
  for (const char byte : bytes) {
    text += Digits[static_cast<unsigned char>(byte) / 16];
    text += Digits[static_cast<unsigned char>(byte) % 16];
  }
  return text;
}

StillRunning::StillRunning(const std::string &what, std::chrono::milliseconds timeout)
    : std::runtime_error([&] {
        std::ostringstream text;
        text.imbue(std::locale::classic());
        text << what << " did not end within " << std::chrono::duration<double>(timeout).count()
             << " s (--capture-timeout); it hangs, is slow, or waits for later work";
        return text.str();
      }()) {}

char *Device::slot(std::size_t index) {
  if (index >= slots_.size())
    slots_.resize(index + 1);
  if (!slots_[index]) {
    slots_[index] = std::make_unique_for_overwrite<Slot>();
    // One huge page is pinned in half the time of its small pages.
    ::madvise(slots_[index].get(), SlotSize, MADV_HUGEPAGE);
  }
  return slots_[index]->bytes.data();
}

bool Findings::isInGlobal(DeviceAddress address) const {
  return std::ranges::any_of(globals, [&](const GlobalVariable &global) {
    return global.address <= address && address <= global.address + global.size;
  });
}

std::vector<std::string> Launch::arguments() const {
  std::vector<std::string> values;
  for (const Parameter &parameter : parameters())
    values.emplace_back(argument(parameter)).resize(parameter.size);
  return values;
}

} // namespace mneme::recorder
