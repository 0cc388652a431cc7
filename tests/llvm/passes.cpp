// A pass plugin whose passes go wrong in the ways that real ones do.
#include <cstdlib>
#include <llvm/IR/InstIterator.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Plugins/PassPlugin.h>

namespace {

/// Makes each float multiplication an addition.
struct PlantedBug : llvm::PassInfoMixin<PlantedBug> {
  static llvm::PreservedAnalyses run(llvm::Function &function, llvm::FunctionAnalysisManager &) {
    for (llvm::Instruction &each : llvm::make_early_inc_range(llvm::instructions(function))) {
      if (each.getOpcode() == llvm::Instruction::FMul) {
        each.replaceAllUsesWith(llvm::BinaryOperator::CreateFAdd(
            each.getOperand(0), each.getOperand(1), "", each.getIterator()));
        each.eraseFromParent();
      }
    }
    return llvm::PreservedAnalyses::none();
  }
};

/// opt cannot skip it, and does not count it.
struct RequiredBug : PlantedBug {
  static bool isRequired() { return true; }
};

struct Crash : llvm::PassInfoMixin<Crash> {
  static llvm::PreservedAnalyses run(llvm::Function &, llvm::FunctionAnalysisManager &) {
    std::abort();
  }
};

bool addPass(llvm::StringRef name, llvm::FunctionPassManager &passes,
             llvm::ArrayRef<llvm::PassBuilder::PipelineElement>) {
  if (name == "planted-bug")
    passes.addPass(PlantedBug());
  else if (name == "required-bug")
    passes.addPass(RequiredBug());
  else if (name == "crash")
    passes.addPass(Crash());
  else
    return false;
  return true;
}

} // namespace

extern "C" llvm::PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {.APIVersion = LLVM_PLUGIN_API_VERSION,
          .PluginName = "faulty",
          .PluginVersion = "1",
          .RegisterPassBuilderCallbacks = [](llvm::PassBuilder &builder) {
            builder.registerPipelineParsingCallback(addPass);
          }};
}
