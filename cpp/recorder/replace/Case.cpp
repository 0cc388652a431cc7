#include "recorder/replace/Case.hpp"
#include "recorder/Kernel.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>

namespace mneme::recorder {
namespace {

constexpr std::size_t WordBits = 64;

LaunchShape shapeIn(const Json &json) {
  return {.grid = json.at(0), .block = json.at(1), .sharedBytes = json.at(2)};
}

Condition conditionIn(const Json &json, Tally &tally) {
  const Json &whole = json.at("part");
  std::vector<Reach> reaches;
  for (const Json &each : json.value("reaches", Json::array()))
    reaches.push_back(
        {.pointer = partIn(each.at(0)), .start = each.at(1), .stop = Formula(each.at(2))});
  return {.test = json.at("test"),
          .part = partIn(whole),
          .bytes = bytesIn(json.value("bytes", Json::array())),
          .least = json.value("least", std::uint64_t{0}),
          .span = json.value("span", std::uint64_t{0}),
          .divisor = json.value("divisor", std::uint64_t{1}),
          .remainder = json.value("remainder", std::uint64_t{0}),
          .other = partIn(json.value("other", whole)),
          .distance = json.value("distance", std::int64_t{0}),
          .reaches = std::move(reaches),
          .formula = json.contains("formula") ? Formula(json.at("formula")) : Formula(),
          .failures = &tally.leftAlone(json.at("reason").get<std::string>()),
          .step = json.value("step", std::size_t{0})};
}

Piece pieceIn(const Json &json) {
  const Json zeros{0, 0, 0};
  return {.source = json.at("source"),
          .part = partIn(json.value("part", zeros)),
          .from = typeIn(json.value("from", zeros)),
          .to = typeIn(json.value("to", zeros)),
          .bytes = bytesIn(json.value("bytes", Json::array())),
          .variable = json.value("variable", std::size_t{0}),
          .offset = json.value("offset", std::uint64_t{0}),
          .formula = json.contains("formula") ? Formula(json.at("formula")) : Formula()};
}

SharedVariable variableIn(const Json &json) {
  SharedVariable variable{.name = bytesIn(json.at("name")),
                          .size = json.at("size"),
                          .copy = bytesIn(json.at("copy")),
                          .patches = {}};
  for (const Json &each : json.at("patches"))
    variable.patches.push_back(
        {.position = each.at(0), .addend = each.at(1), .first = each.at(2), .size = each.at(3)});
  return variable;
}

bool areApart(std::span<const Reach> reaches, const OriginalArguments &arguments) {
  using Ends = std::array<std::uint64_t, 2>;
  // Most kernels have few pointers, and so their launches allocate nothing.
  std::array<Ends, 16> few;
  std::vector<Ends> many(reaches.size() > few.size() ? reaches.size() : 0);
  const std::span ends(many.empty() ? few.data() : many.data(), reaches.size());
  for (std::size_t at = 0; at < reaches.size(); ++at) {
    const std::uint64_t address = arguments.word(reaches[at].pointer);
    const double stop = reaches[at].stop.valueFor(arguments);
    if (!(std::fabs(stop) <= 0x1p62))
      return false;
    ends[at] = {address + reaches[at].start, address + static_cast<std::int64_t>(stop)};
  }
  std::ranges::sort(ends);
  return std::ranges::adjacent_find(ends, [](const Ends &one, const Ends &next) {
           return one[1] > next[0];
         }) == ends.end();
}

std::size_t sizeOfPiece(const Piece &piece) {
  switch (piece.source) {
  case Piece::Source::Part:
    return piece.part.size;
  case Piece::Source::Converted:
  case Piece::Source::Computed:
    return piece.to.size;
  case Piece::Source::Constant:
    return piece.bytes.size();
  default:
    return sizeof(std::uint64_t);
  }
}

/// One without memory or digest if the handle stands for none.
TextureObject textureOf(const OriginalArguments &arguments, std::uint64_t handle) {
  return arguments.launch->textureWith(handle).value_or(TextureObject{});
}

std::string contentsOf(const WatchedTexture &watched, const OriginalArguments &arguments) {
  const double handle = std::min(watched.handle.valueFor(arguments), 0x1p62);
  const TextureObject texture = textureOf(arguments, static_cast<std::uint64_t>(handle));
  const std::array words{toInteger(texture.memory.begin), texture.digest};
  return {reinterpret_cast<const char *>(words.data()), sizeof words};
}

/// The conditions have seen to it that a formula's value fits.
std::uint64_t wordOf(const Piece &piece, const OriginalArguments &original,
                     std::span<const std::uint64_t> addresses,
                     const Arguments::Allocate &allocate) {
  if (piece.source == Piece::Source::Converted)
    return converted(original.word(piece.part), piece.from, piece.to);
  if (piece.source == Piece::Source::Address)
    return addresses[piece.variable] + piece.offset;
  if (piece.source == Piece::Source::Texels)
    return toInteger(textureOf(original, original.word(piece.part)).memory.begin);
  const double number = piece.formula.valueFor(original);
  if (piece.source != Piece::Source::Computed)
    return allocate(static_cast<std::size_t>(number), piece.source == Piece::Source::Zeros);
  if (piece.to.kind != NumberType::Kind::Float)
    return static_cast<std::int64_t>(number);
  return converted(std::bit_cast<std::uint64_t>(number),
                   {.kind = NumberType::Kind::Float, .size = sizeof number}, piece.to);
}

} // namespace

std::string bytesIn(const Json &list) {
  const auto bytes = list.get<std::vector<unsigned char>>();
  return {bytes.begin(), bytes.end()};
}

std::uint64_t addressIn(std::span<const GlobalVariable> programs, const SharedVariable &variable) {
  const auto found = std::ranges::find(programs, variable.name, &GlobalVariable::name);
  if (found == programs.end() || found->size != variable.size)
    throw std::runtime_error("the program's global " + variable.name + " is not the recorded one");
  return toInteger(found->address);
}

bool Condition::holds(const OriginalArguments &arguments) const {
  switch (test) {
  case Test::Equals:
    return arguments.bytes(part) == bytes;
  case Test::Between:
    return ((arguments.word(part) - least) & (~std::uint64_t{0} >> (WordBits - (8 * part.size)))) <=
           span;
  case Test::MultipleOf:
    return arguments.word(part) % divisor == 0;
  case Test::SameAs:
    return arguments.word(part) == arguments.word(other) + distance;
  case Test::Aligned: {
    const std::uint64_t address = arguments.word(part);
    return address != 0 && address % divisor == remainder;
  }
  case Test::Holds:
    return std::fabs(formula.valueFor(arguments)) > 0;
  case Test::Pinned: {
    std::uint64_t known = 0;
    return first->compare_exchange_strong(known, arguments.word(part)) ||
           known == arguments.word(part);
  }
  default:
    return areApart(reaches, arguments);
  }
}

void Arguments::arrange(std::span<const std::vector<Piece>> operands,
                        const OriginalArguments &original, std::span<const std::uint64_t> addresses,
                        const Allocate &allocate) {
  const auto linesFor = [](const std::vector<Piece> &operand) {
    return 1 + (Case::sizeOf(operand) / sizeof(Line));
  };
  std::size_t lines = 0;
  for (const std::vector<Piece> &operand : operands)
    lines += linesFor(operand);
  lines_.assign(lines, {});
  pointers_.reserve(operands.size());
  Line *line = lines_.data();
  for (const std::vector<Piece> &operand : operands) {
    char *next = reinterpret_cast<char *>(line);
    pointers_.push_back(next);
    line += linesFor(operand);
    for (const Piece &piece : operand) {
      std::uint64_t word = 0;
      std::string_view bytes(reinterpret_cast<const char *>(&word), sizeof word);
      if (piece.source == Piece::Source::Part)
        bytes = original.bytes(piece.part);
      else if (piece.source == Piece::Source::Constant)
        bytes = piece.bytes;
      else
        word = wordOf(piece, original, addresses, allocate);
      bytes.copy(next, sizeOfPiece(piece));
      next += sizeOfPiece(piece);
    }
  }
}

Case::Case(const Json &json, const std::string &directory, Tally &tally)
    : recordedDigest(json.at("recorded_digest")), recordedShape(shapeIn(json.at("recorded_shape"))),
      varies(json.at("varies").get<std::array<bool, ShapeComponents>>()),
      grouping{.cluster = json.at("cluster"), .cooperative = json.at("cooperative")},
      argumentSizes(json.at("argument_sizes").get<std::vector<std::size_t>>()),
      shape(shapeIn(json.at("shape"))), symbol(bytesIn(json.at("symbol"))),
      invoker(bytesIn(json.at("invoker"))), isLauncher(json.value("is_launcher", false)),
      clusters(json.value("clusters", 0U)), standsIn(json.value("stands_in", false)),
      keepsArguments(json.at("keeps_arguments")), hasState(json.at("has_state")) {
  if (!json.at("file").is_null())
    file = directory + "/" + json.at("file").get<std::string>();
  if (!json.at("obstacle").is_null())
    obstacle = &tally.leftAlone(json.at("obstacle").get<std::string>());
  for (const Json &each : json.at("watched"))
    watched.push_back({.argument = each.at(0),
                       .name = bytesIn(each.at(1)),
                       .size = each.at(2),
                       .isConstant = each.at(3)});
  for (const Json &each : json.value("textures", Json::array()))
    textures.push_back({.argument = each.at(0), .handle = Formula(each.at(1))});
  for (const Json &each : json.at("conditions"))
    conditions.push_back(conditionIn(each, tally));
  for (const Json &each : json.at("formulas"))
    formulas.emplace_back(each);
  std::ranges::transform(json.at("free"), std::back_inserter(free), partIn);
  for (const Json &operand : json.at("operands"))
    std::ranges::transform(operand, std::back_inserter(operands.emplace_back()), pieceIn);
  std::ranges::transform(json.at("variables"), std::back_inserter(variables), variableIn);
  for (const Json &each : json.value("steps", Json::array()))
    steps.push_back(
        {.kind = each.at("kind"),
         .kernel = bytesIn(each.at("kernel")),
         .digest = each.at("digest"),
         .grouping = {.cluster = each.at("cluster"), .cooperative = each.at("cooperative")},
         .argumentsSoFar = each.at("arguments_so_far")});
  for (const Json &each : json.value("dropped", Json::array()))
    dropped.push_back({.pointer = partIn(each.at("pointer")),
                       .lastStep = each.at("last_step"),
                       .failures = &tally.leftAlone(each.at("reason").get<std::string>())});
  time = std::chrono::nanoseconds(json.value("nanoseconds", std::int64_t{0}));
}

bool ChainStep::isLike(const Step &step) const {
  return step.kind == kind && (step.kernel == nullptr || step.kernel->identity.name == kernel);
}

Tally::Counter *Case::unmetBy(OriginalArguments arguments, std::size_t step) const {
  std::map<std::size_t, std::string> contents;
  arguments.watched = &contents;
  if (step + 1 >= steps.size()) {
    for (const WatchedGlobal &each : watched)
      contents.emplace(each.argument, arguments.launch->contentsOf(each));
    for (const WatchedTexture &each : textures)
      contents.emplace(each.argument, contentsOf(each, arguments));
  }
  const auto unmet = std::ranges::find_if(conditions, [&](const Condition &condition) {
    return condition.step == step && !condition.holds(arguments);
  });
  return unmet != conditions.end() ? unmet->failures : obstacle;
}

bool Case::takes(const LaunchShape &given) const {
  for (std::size_t at = 0; given != recordedShape && at < ShapeComponents; ++at)
    if (!varies.at(at) && componentOf(given, at) != componentOf(recordedShape, at))
      return false;
  return true;
}

LaunchShape Case::shapeFor(const OriginalArguments &arguments) const {
  if (formulas.empty())
    return shape;
  const auto size = [&](std::size_t component) {
    return static_cast<std::uint32_t>(formulas.at(component).valueFor(arguments));
  };
  return {.grid = {size(0), size(1), size(2)},
          .block = {size(3), size(4), size(5)},
          .sharedBytes = size(6)};
}

std::size_t Case::sizeOf(const std::vector<Piece> &operand) {
  std::size_t size = 0;
  for (const Piece &piece : operand)
    size += sizeOfPiece(piece);
  return size;
}

} // namespace mneme::recorder
