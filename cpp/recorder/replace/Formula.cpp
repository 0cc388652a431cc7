#include "recorder/replace/Formula.hpp"

#include <bit>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

namespace mneme::recorder {
namespace {

constexpr double Unknown = std::numeric_limits<double>::quiet_NaN();

double ifExact(double whole) { return std::fabs(whole) < 0x1p53 ? whole : Unknown; }

} // namespace

std::uint32_t componentOf(const LaunchShape &shape, std::size_t component) {
  if (component + 1 == ShapeComponents)
    return shape.sharedBytes;
  return (component < shape.grid.size() ? shape.grid : shape.block).at(component % 3);
}

// NOLINTBEGIN(misc-no-recursion): Python has limited the depth.
Formula::Formula(const Json &json) : operation_(json.at(0)) {
  if (operation_ == Operation::Read) {
    part_ = partIn(json.at(1));
    type_ = typeIn(json.at(2));
  } else if (operation_ < Operation::If) {
    constant_ = json.at(1);
  } else {
    for (const Json &each : json.at(1))
      operands_.emplace_back(each);
  }
}

double Formula::workOut(const OriginalArguments &arguments) const {
  if (operation_ == Operation::OfLaunch)
    return componentOf(arguments.launch->shape(), static_cast<std::size_t>(constant_));
  if (operation_ == Operation::Read) {
    const NumberType wanted{.kind = NumberType::Kind::Float, .size = sizeof(double)};
    const auto number = std::bit_cast<double>(converted(arguments.word(part_), type_, wanted));
    return type_.kind == NumberType::Kind::Float ? number : ifExact(number);
  }
  const double first = operands_.front().valueFor(arguments);
  if (std::isnan(first))
    return Unknown;
  if (operation_ == Operation::If)
    return operands_[first != 0 ? 1 : 2].valueFor(arguments);
  const double second = operands_.size() > 1 ? operands_[1].valueFor(arguments) : 0;
  return std::isnan(second) ? Unknown : applyTo(first, second);
}
// NOLINTEND(misc-no-recursion)

double Formula::applyTo(double left, double right) const {
  const auto bitwise = [&](auto combine) {
    if (std::isnan(ifExact(left) + ifExact(right)))
      return Unknown;
    return static_cast<double>(
        combine(static_cast<std::int64_t>(left), static_cast<std::int64_t>(right)));
  };
  switch (operation_) {
  case Operation::NextPowerOfTwo:
    return std::exp2(std::ceil(std::log2(std::max(left, 1.0))));
  case Operation::Add:
    return left + right;
  case Operation::Subtract:
    return left - right;
  case Operation::Multiply:
    return left * right;
  case Operation::Divide:
    return right != 0 ? left / right : Unknown;
  case Operation::DivideDown:
    return ifExact(std::floor(ifExact(left) / right));
  case Operation::DivideUp:
    return ifExact(std::ceil(ifExact(left) / right));
  case Operation::Remainder:
    return left - (right * ifExact(std::floor(ifExact(left) / right)));
  case Operation::Power:
    return std::pow(left, right);
  case Operation::BitAnd:
    return bitwise(std::bit_and<>());
  case Operation::BitOr:
    return bitwise(std::bit_or<>());
  case Operation::Least:
    return std::min(left, right);
  case Operation::Most:
    return std::max(left, right);
  case Operation::Less:
    return static_cast<double>(left < right);
  case Operation::LessOrEqual:
    return static_cast<double>(left <= right);
  default:
    return static_cast<double>(left == right);
  }
}

} // namespace mneme::recorder
