#include "recorder/memory/TextureSearch.hpp"

#include <algorithm>
#include <cstring>

namespace mneme::recorder {

TextureSearch::TextureSearch(UsableTextures usable)
    : usable_(std::move(usable)), isFound_(usable_.objects.size()) {}

void TextureSearch::scan(std::string_view bytes) {
  const std::vector<TextureObject> &objects = usable_.objects;
  if (objects.empty())
    return;
  const std::uint64_t lowest = objects.front().handle;
  const std::uint64_t width = objects.back().handle - lowest;
  for (std::uint64_t word = 0; bytes.size() >= sizeof word; bytes.remove_prefix(sizeof word)) {
    std::memcpy(&word, bytes.data(), sizeof word);
    if (word - lowest > width) [[likely]]
      continue;
    const auto near = std::ranges::lower_bound(objects, word, {}, &TextureObject::handle);
    if (std::atomic<bool> &isFound = isFound_[near - objects.begin()];
        near->handle == word && !isFound)
      isFound = true;
  }
}

void TextureSearch::findAll() { std::ranges::fill(isFound_, true); }

bool TextureSearch::findMissingKinds() {
  const std::vector<TextureObject> seen = found();
  bool hasAdded = false;
  for (std::size_t index = 0; usable_.areNeeded && index < isFound_.size(); ++index)
    if (std::ranges::count(seen, usable_.objects[index].isSurface, &TextureObject::isSurface) == 0)
      hasAdded = isFound_[index] = true;
  return hasAdded;
}

bool TextureSearch::hasFoundAll() const {
  return std::ranges::all_of(isFound_, [](const auto &each) { return each.load(); });
}

std::vector<TextureObject> TextureSearch::found() const {
  std::vector<TextureObject> objects;
  for (std::size_t index = 0; index < isFound_.size(); ++index)
    if (isFound_[index])
      objects.push_back(usable_.objects[index]);
  return objects;
}

} // namespace mneme::recorder
