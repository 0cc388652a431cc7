#include "mneme/MnemeSnapshot.hpp"

#include <array>
#include <charconv>
#include <cstring>
#include <utility>

namespace mneme {
namespace {

class MemoryContents final : public Contents {
public:
  MemoryContents(std::string_view bytes, std::shared_ptr<const void> owner)
      : bytes_(bytes), owner_(std::move(owner)) {}
  [[nodiscard]] std::uint64_t size() const override { return bytes_.size(); }

private:
  void fetch(std::uint64_t offset, void *destination, std::size_t length) const override {
    std::memcpy(destination, bytes_.data() + offset, length);
  }

  std::string_view bytes_;
  std::shared_ptr<const void> owner_;
};

} // namespace

std::string toString(DeviceAddress address) {
  std::array<char, 16> digits{};
  char *end = std::to_chars(digits.data(), digits.data() + 16, toInteger(address), 16).ptr;
  return "0x" + std::string(digits.data(), end);
}

const char *toString(MemoryKind kind) {
  constexpr std::array Names{"device", "pool", "vmm", "managed", "pinned", "registered", "host"};
  return Names.at(static_cast<std::size_t>(kind));
}

void Contents::read(std::uint64_t offset, void *destination, std::size_t length) const {
  if (offset > size() || length > size() - offset)
    throw std::out_of_range("cannot read " + std::to_string(length) + " bytes at offset " +
                            std::to_string(offset) + " of a buffer of " + std::to_string(size()));
  if (length != 0)
    fetch(offset, destination, length);
}

ContentsPtr makeContents(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return makeContents(*owner, owner);
}

ContentsPtr makeContents(std::string_view bytes, std::shared_ptr<const void> owner) {
  return std::make_shared<MemoryContents>(bytes, std::move(owner));
}

} // namespace mneme
