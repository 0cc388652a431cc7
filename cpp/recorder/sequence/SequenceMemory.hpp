#pragma once

#include "recorder/store/SnapshotStore.hpp"

#include <list>

namespace mneme::recorder {

/// The prologue and the epilogue of a sequence, put together as its steps come.
///
/// An allocation joins the prologue just before the first step that can reach it. One that takes
/// the addresses of an earlier one is *moved*: the record has it elsewhere, so that each array has
/// one meaning and one type. Members that take a device need it idle, and the gate closed. They
/// throw std::exception.
class SequenceMemory {
public:
  explicit SequenceMemory(SnapshotStore &store) : store_(&store) {}

  /// Whether anything but the steps has changed an array since the last of them.
  bool hasChanged(Scanner &scanner);
  /// Adds what the next step can reach. \param module Tells its globals from their namesakes.
  void add(const DeviceState &state, std::uint64_t module, Scanner &scanner, Device &device);
  /// Call it when that step has ended.
  void noteResults(Device &device);

  /// The host or another stream may have read all that is allocated now.
  void exposeAll();
  /// \param isBlock A framework has freed it, and not the program itself.
  void noteFreed(Extent extent, bool isBlock);
  /// Whether the result of a freed allocation is still to be stored, since it may have been read.
  [[nodiscard]] bool owesResults() const;
  /// Stores those. With `isEnd`, it stores all the others too.
  void storeResults(Device &device, bool isEnd);

  /// Where the record has an address that is in use now. Nothing if it has it nowhere.
  [[nodiscard]] std::optional<DeviceAddress> placeOf(DeviceAddress address) const;
  /// Makes the pointers in an argument lead to those places.
  void movePointers(std::string &argument) const;

  /// The layout of the record, without its arguments.
  [[nodiscard]] DeviceState outline() const;
  [[nodiscard]] Manifest manifest(bool isEpilogue) const;
  /// The arrays that nothing can read once the sequence has ended.
  [[nodiscard]] std::vector<Extent> dead() const;
  [[nodiscard]] std::uint64_t storedBytes() const { return storedBytes_; }

private:
  /// An allocation from its start to its free, or a global.
  struct Piece {
    /// Empty unless it is a global.
    std::string name;
    Reached reached;
    /// One for each of its parts. Both have the program's addresses.
    std::vector<ChunkedArea> before;
    std::vector<ChunkedArea> latest;
    /// What the record adds to its addresses.
    std::uint64_t shift = 0;
    std::size_t firstStep = 0;
    bool isFreed = false;
    bool isExposed = false;
    /// The store has the chunks of `latest`.
    bool isStored = true;
    /// That also stays so, since the sequence has ended.
    bool isFinal = false;

    [[nodiscard]] Extent placed() const;
  };

  [[nodiscard]] std::vector<Piece *> live();
  static DeviceState stateOf(std::span<Piece *const> pieces);
  /// Gives the pieces the manifest's digests. Returns those that this has changed.
  static std::vector<Piece *> update(std::span<Piece *const> pieces, const Manifest &manifest);
  std::vector<Piece *> store(std::span<Piece *const> pieces, Scanner &scanner, Device &device);
  /// Null if the sequence has all of it already.
  Piece *admit(Piece fresh);

  SnapshotStore *store_;
  /// From the first chunk on.
  std::unique_ptr<WritingClaim> keepsCollectionOut_;
  std::list<Piece> pieces_;
  std::vector<Alias> aliases_;
  std::size_t steps_ = 0;
  std::uint64_t movedBytes_ = 0;
  std::uint64_t storedBytes_ = 0;
};

} // namespace mneme::recorder
