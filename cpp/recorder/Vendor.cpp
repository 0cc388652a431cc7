#include "recorder/Vendor.hpp"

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

} // namespace mneme::recorder
