// NVIDIA documents neither the call graph nor the opcodes. They are as cuobjdump shows them for
// sm_75 to sm_120, and tests/unit_tests/KernelTraits.cpp holds them to what nvcc emits.
#include "recorder/cuda/code/KernelTraits.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

namespace mneme::recorder::cuda {
namespace {

/// `.nv.callgraph` is lists of pairs of symbol numbers. Each list starts with (0, one of these).
enum class CallList : std::int8_t { DirectCalls = -1, IndirectCalls = -3, AddressesTaken = -4 };

struct CallGraph {
  std::multimap<std::uint32_t, std::uint32_t> callees;
  std::set<std::uint32_t> usersOfPointers;
};

CallGraph readCallGraph(std::string_view section) {
  CallGraph graph;
  auto list = CallList::DirectCalls;
  struct {
    std::uint32_t function;
    std::int32_t other;
  } pair{};
  for (; section.size() >= sizeof pair; section.remove_prefix(sizeof pair)) {
    std::memcpy(&pair, section.data(), sizeof pair);
    if (pair.function == 0)
      list = static_cast<CallList>(pair.other);
    else if (list == CallList::DirectCalls)
      graph.callees.emplace(pair.function, pair.other);
    else if (list == CallList::IndirectCalls || list == CallList::AddressesTaken)
      graph.usersOfPointers.insert(pair.function);
  }
  return graph;
}

void readInstructions(std::string_view code, KernelTraits &traits) {
  constexpr std::size_t InstructionSize = 16;
  // The three bits above these nine say what kinds of operand follow.
  constexpr unsigned OperationBits = 0x1ff;
  // From TEX to TXQ, and from SUATOM to SURED.
  constexpr std::pair OfTextures{0x160U, 0x170U};
  constexpr std::pair OfSurfaces{0x193U, 0x1a0U};
  // Without -rdc, the call graph leaves these out.
  constexpr unsigned RelativeCallThroughRegister = 0x344;
  for (; code.size() >= InstructionSize; code.remove_prefix(InstructionSize)) {
    std::uint16_t opcode = 0;
    std::memcpy(&opcode, code.data(), sizeof opcode);
    const unsigned operation = opcode & OperationBits;
    traits.usesTextures |= OfTextures.first <= operation && operation <= OfTextures.second;
    traits.usesSurfaces |= OfSurfaces.first <= operation && operation <= OfSurfaces.second;
    traits.usesFunctionPointers |= (opcode & 0xfff) == RelativeCallThroughRegister;
  }
}

} // namespace

KernelTraits traitsOf(const CodeImage &cubin, std::string_view kernel) {
  const CallGraph graph = readCallGraph(cubin.section(".nv.callgraph"));
  std::vector<std::uint32_t> waiting;
  for (const Symbol &symbol : std::ranges::equal_range(cubin.symbols(), kernel, {}, &Symbol::name))
    waiting.push_back(symbol.index);
  std::set<std::uint32_t> called;
  while (!waiting.empty()) {
    const std::uint32_t function = waiting.back();
    waiting.pop_back();
    if (called.insert(function).second)
      for (auto [call, end] = graph.callees.equal_range(function); call != end; ++call)
        waiting.push_back(call->second);
  }

  KernelTraits traits;
  for (const Symbol &symbol : cubin.symbols()) {
    if (symbol.isFunction && called.contains(symbol.index)) {
      readInstructions(cubin.section(symbol.section), traits);
      traits.usesFunctionPointers |= graph.usersOfPointers.contains(symbol.index);
    }
  }
  for (const Symbol &symbol : cubin.imports()) {
    if (called.contains(symbol.index)) {
      traits.usesHeap |= symbol.name == "malloc" || symbol.name.ends_with("aligned_malloc");
      traits.launchesWork |= symbol.name.find("Launch") != std::string_view::npos;
    }
  }
  return traits;
}

} // namespace mneme::recorder::cuda
