#pragma once

#include "recorder/replace/OriginalArguments.hpp"

namespace mneme::recorder {

/// The sizes of the grid and of the block, and then the shared memory.
constexpr std::size_t ShapeComponents = 7;

std::uint32_t componentOf(const LaunchShape &shape, std::size_t component);

/// A number that is worked out from a launch. python/mneme/replacement/formula.py has the same
/// operations, and has checked the operands of each.
class Formula {
public:
  Formula() = default;
  /// \throws std::exception
  explicit Formula(const Json &json);

  /// NaN if it divides by zero, or takes an integer that is too large to be exact as a double.
  [[nodiscard]] double valueFor(const OriginalArguments &arguments) const {
    return operation_ == Operation::Constant ? constant_ : workOut(arguments);
  }

private:
  enum class Operation : std::uint8_t {
    Constant,
    Read,
    OfLaunch,
    If,
    NextPowerOfTwo,
    Add,
    Subtract,
    Multiply,
    Divide,
    DivideDown,
    DivideUp,
    Remainder,
    Power,
    BitAnd,
    BitOr,
    Least,
    Most,
    Less,
    LessOrEqual,
    Equal,
  };

  [[nodiscard]] double workOut(const OriginalArguments &arguments) const;
  [[nodiscard]] double applyTo(double left, double right) const;

  Operation operation_ = Operation::Constant;
  /// For OfLaunch, it is the number of the component.
  double constant_ = 0;
  ArgumentPart part_;
  NumberType type_;
  std::vector<Formula> operands_;
};

} // namespace mneme::recorder
