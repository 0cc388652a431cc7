/// \file
/// What `mneme run` tells the recorder of a replacement. python/mneme/running/instructions.py
/// writes it, and has checked that every part lies within its argument.
#pragma once

#include "recorder/Step.hpp"
#include "recorder/replace/Formula.hpp"
#include "recorder/replace/Tally.hpp"

#include <atomic>
#include <functional>
#include <memory>

namespace mneme::recorder {

/// The bytes that a launch touches through a pointer, as distances from its address.
struct Reach {
  ArgumentPart pointer;
  std::int64_t start;
  Formula stop;
};

/// python/mneme/replacement/model.py says what each test demands.
struct Condition {
  enum class Test : std::uint8_t {
    Equals,
    Between,
    MultipleOf,
    SameAs,
    Aligned,
    Apart,
    Holds,
    Pinned
  };

  [[nodiscard]] bool holds(const OriginalArguments &arguments) const;

  Test test;
  ArgumentPart part;
  std::string bytes; ///< For Equals.
  /// For Between. They count modulo the part's size, and so serve signed numbers too.
  std::uint64_t least;
  std::uint64_t span;
  /// For MultipleOf and Aligned.
  std::uint64_t divisor;
  std::uint64_t remainder;
  /// For SameAs.
  ArgumentPart other;
  std::int64_t distance;
  std::vector<Reach> reaches; ///< For Apart.
  Formula formula;            ///< For Holds.
  /// For Pinned: the first value that it has seen, or 0.
  std::shared_ptr<std::atomic<std::uint64_t>> first =
      std::make_shared<std::atomic<std::uint64_t>>();
  Tally::Counter *failures;
  /// In a chain, the last step that it looks at.
  std::size_t step = 0;
};

/// Some bytes of one of the replacement's arguments.
struct Piece {
  enum class Source : std::uint8_t {
    Part,
    Converted,
    Constant,
    Address,
    Computed,
    Scratch,
    Zeros,
    Texels
  };

  Source source;
  /// For Texels, it holds the handle of a texture over linear memory.
  ArgumentPart part;
  NumberType from;
  NumberType to;
  std::string bytes; ///< For Constant.
  /// For Address: its place among the case's variables, and the offset in it.
  std::size_t variable;
  std::uint64_t offset;
  /// For Computed it gives the number, and for Scratch and Zeros the bytes.
  Formula formula;
};

/// A global variable of the program that the replacement uses.
struct SharedVariable {
  /// Writes the bytes from `first` on of the variable's address plus `addend` into the code.
  struct Patch {
    std::size_t position;
    std::uint64_t addend;
    std::size_t first;
    std::size_t size;
  };

  std::string name;
  std::uint64_t size;
  /// The symbol of the replacement's own copy, which must be kept current. Empty if it has none.
  std::string copy;
  std::vector<Patch> patches;
};

/// Where the program has the variable. \throws std::runtime_error
std::uint64_t addressIn(std::span<const GlobalVariable> programs, const SharedVariable &variable);

/// A texture or a surface that conditions test. They see the address of its texels and then the
/// digest of its description, as if that were an argument.
struct WatchedTexture {
  std::size_t argument;
  Formula handle;
};

/// How the blocks of a launch work together.
struct Grouping {
  /// Zeros, unless a cluster has several blocks.
  std::array<std::uint32_t, 3> cluster{};
  bool cooperative = false;

  bool operator==(const Grouping &) const = default;
};

/// What one step of a chain must be.
struct ChainStep {
  /// Whether it is of that kind and name.
  [[nodiscard]] bool isLike(const Step &step) const;

  Step::Kind kind;
  std::string kernel;
  std::uint64_t digest;
  Grouping grouping;
  /// Its own arguments, and those of the steps before it.
  std::size_t argumentsSoFar;
};

/// An array that a chain's replacement does not write, and that the program must therefore free.
struct Dropped {
  ArgumentPart pointer;
  /// The last step that uses it.
  std::size_t lastStep;
  Tally::Counter *failures;
};

/// The replacement's arguments for one launch.
class Arguments {
public:
  Arguments() = default;
  Arguments(const Arguments &) = delete;
  Arguments &operator=(const Arguments &) = delete;

  /// Gives the address of that many bytes, which last until the launch has ended.
  using Allocate = std::function<std::uint64_t(std::size_t size, bool isZeroed)>;

  /// \param addresses Those of the case's variables in the program.
  /// \param allocate Needed only if the case has scratch.
  void arrange(std::span<const std::vector<Piece>> operands, const OriginalArguments &original,
               std::span<const std::uint64_t> addresses, const Allocate &allocate = {});
  [[nodiscard]] void **pointers() { return pointers_.data(); }

private:
  /// Each argument starts at one of these, which suits any type.
  struct alignas(128) Line {
    std::array<char, 128> bytes;
  };

  std::vector<Line> lines_;
  std::vector<void *> pointers_;
};

/// One configuration on which a replacement was verified.
struct Case {
  /// \param directory Holds the file that `json` names.
  /// \throws std::exception
  Case(const Json &json, const std::string &directory, Tally &tally);

  /// The counter of the first condition that the launch breaks, or null. \throws std::exception
  /// \param step In a chain, only the conditions of that step are tested.
  [[nodiscard]] Tally::Counter *unmetBy(OriginalArguments arguments, std::size_t step = 0) const;
  /// Whether it has the recorded shape, wherever the conditions do not decide that.
  [[nodiscard]] bool takes(const LaunchShape &given) const;
  /// The replacement's, for a launch that meets the conditions. \throws std::exception
  [[nodiscard]] LaunchShape shapeFor(const OriginalArguments &arguments) const;
  [[nodiscard]] static std::size_t sizeOf(const std::vector<Piece> &operand);

  // What a launch must be like.
  std::uint64_t recordedDigest;
  LaunchShape recordedShape;
  /// The components of that shape that may have other values.
  std::array<bool, ShapeComponents> varies;
  Grouping grouping;
  std::vector<std::size_t> argumentSizes;
  std::vector<WatchedGlobal> watched;
  std::vector<WatchedTexture> textures;
  std::vector<Condition> conditions;
  /// The scalars that may change from launch to launch.
  std::vector<ArgumentPart> free;
  /// Empty unless it replaces a chain. The arguments are then those of all steps.
  std::vector<ChainStep> steps;
  std::vector<Dropped> dropped;
  /// How long the chain's originals took in replay.
  std::chrono::nanoseconds time{};
  /// Set if the case can replace no launch at all.
  Tally::Counter *obstacle = nullptr;

  // What runs in its place.
  /// For the recorded launch. The conditions admit no launch for which it would be larger.
  LaunchShape shape;
  /// One for each component of the shape. Empty if that is always the same.
  std::vector<Formula> formulas;
  /// Empty if the original code runs, with the other shape.
  std::string file;
  std::string symbol;
  /// On the host vendor. If it is empty, the symbol is an array that starts with the addresses of
  /// the kernel and its invoker. For a launcher, it has the letters of its parameters.
  std::string invoker;
  bool isLauncher;
  /// The blocks of a cluster, if the replacement does not take the original's. Otherwise 0.
  std::uint32_t clusters;
  /// Changing the parameters of the original's launch would not do, so that launch is voided.
  bool standsIn;
  /// One for each parameter.
  std::vector<std::vector<Piece>> operands;
  /// The operands are the original arguments as they are.
  bool keepsArguments;
  std::vector<SharedVariable> variables;
  /// It has variables that the original lacks, so two of its launches must not overlap.
  bool hasState;
};

/// JSON text must be UTF-8, and so names and values come as lists of bytes.
std::string bytesIn(const Json &list);

} // namespace mneme::recorder
