#pragma once

#include "recorder/Report.hpp"

#include <atomic>

namespace mneme::recorder {

struct PythonFrame {
  std::string file;
  std::uint64_t line = 0;
  std::string function;
  /// It is outside the installed packages.
  bool isUsers = false;

  auto operator<=>(const PythonFrame &) const = default;
};

struct Tensor {
  Extent extent;
  std::string type;
  std::vector<std::uint64_t> shape;
};

/// What a Python program was doing at a launch. It is empty for any other program.
struct PythonState {
  /// The innermost first, without those of Python itself and of the frameworks.
  std::vector<PythonFrame> frames;
  /// The memory of PyTorch's caching allocator, and the blocks in it that are in use. Both ascend.
  std::vector<Extent> segments;
  std::vector<Extent> blocks;
  std::vector<Tensor> tensors;
};

/// Runs python/mneme/recording/inside_python.py in the program's own interpreter, if it has one.
/// Any thread may use it, and it never throws.
class Interpreter {
public:
  /// Each includes those before it.
  enum class Detail : std::uint8_t { Frames, Blocks, Tensors };

  /// If the configuration lacks the text of that file, the interpreter is left alone.
  Interpreter(const Config &config, Report &report)
      : config_(&config), source_(&config.pythonSource), report_(&report) {}

  /// Call it with the gate open. It lets the program's other Python threads run meanwhile.
  PythonState ask(Detail detail) noexcept;
  /// Has the main thread make PyTorch report its operators and its modules as ranges, once it has
  /// been imported, if the configuration asks for those.
  void followPyTorch() noexcept;

private:
  static int startFollowing(void *self);

  const Config *config_;
  const std::string *source_;
  Report *report_;
  /// Questions that were not answered in time, and still are not.
  std::shared_ptr<std::atomic<int>> overdue_ = std::make_shared<std::atomic<int>>(0);
  /// A request to follow the operators is waiting, or has been dealt with.
  std::atomic<bool> isFollowing_{false};
};

} // namespace mneme::recorder
