#pragma once

#include "recorder/Vendor.hpp"

namespace mneme::recorder {

/// The textures and surfaces whose handles are among the words seen so far. Handles are small
/// numbers, so some words only look like one, and their objects are stored needlessly.
class TextureSearch {
public:
  explicit TextureSearch(UsableTextures usable);

  /// Looks at each aligned word of 8 bytes. Threads may scan at once.
  void scan(std::string_view bytes);
  void findAll();
  /// A kernel that surely uses textures, or surfaces, may hold their handles in another form. So
  /// if none of such a kind has been seen, this finds all of that kind. Returns whether it did.
  bool findMissingKinds();

  [[nodiscard]] bool hasFoundAll() const;
  [[nodiscard]] std::vector<TextureObject> found() const;

private:
  UsableTextures usable_;
  std::vector<std::atomic<bool>> isFound_;
};

} // namespace mneme::recorder
