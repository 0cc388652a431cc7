// std::regex's default matcher recurses once or more per character, and kernel names reach tens of
// kilobytes. So patterns use libstdc++'s breadth-first matcher where they can, which also takes
// linear time, and every search runs on a stack of its own: the application's may be small.
#include "binary/NamePattern.hpp"

#include <csignal>
#include <future>
#include <pthread.h>
#include <regex>
#include <system_error>
#include <utility>

namespace mneme {
namespace {

constexpr std::size_t BaseStackSize = std::size_t{64} << 20;
/// An upper bound on the stack that the matcher uses for each state of the pattern.
constexpr std::size_t StackPerState = 512;

std::regex compile(const std::string &text, std::regex::flag_type flags) {
  std::regex regex;
  regex.imbue(std::locale::classic());
  regex.assign(text, flags);
  return regex;
}

bool runOnStack(std::size_t stackSize, std::packaged_task<bool()> task) {
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, stackSize);
  // The thread inherits a full mask, so the application's signals never go to it.
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  std::future<bool> result = task.get_future();
  pthread_t thread{};
  const int error = ::pthread_create(
      &thread, &attributes,
      [](void *work) -> void * {
        (*static_cast<std::packaged_task<bool()> *>(work))();
        return nullptr;
      },
      &task);
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  ::pthread_attr_destroy(&attributes);
  if (error != 0)
    throw std::system_error(error, std::generic_category(), "cannot match the kernel's name");
  ::pthread_join(thread, nullptr);
  return result.get();
}

} // namespace

struct NamePattern::Compiled {
  std::regex regex;
  bool breadthFirst = false;
};

NamePattern::NamePattern(std::string text) : text_(std::move(text)) {
  auto compiled = std::make_shared<Compiled>();
  try {
    compiled->regex = compile(text_, std::regex::ECMAScript);
  } catch (const std::regex_error &error) {
    throw std::invalid_argument(error.what());
  }
#ifdef __GLIBCXX__
  // That matcher knows no back-references, and runs a look-ahead as a search of its own.
  if (!std::regex_search(text_, compile(R"(\\[1-9]|\(\?[=!])", std::regex::ECMAScript))) {
    // The prefix lets a match start anywhere, so one pass over the name is enough.
    compiled->regex = compile("[\\s\\S]*(?:" + text_ + ")",
                              std::regex::ECMAScript | std::regex_constants::__polynomial);
    compiled->breadthFirst = true;
  }
#endif
  compiled_ = std::move(compiled);
}

bool NamePattern::matches(const std::string &name) const {
  const bool breadthFirst = compiled_->breadthFirst;
  const std::size_t depth = breadthFirst ? 0 : name.size() * (text_.size() + 2);
  const auto flags =
      breadthFirst ? std::regex_constants::match_continuous : std::regex_constants::match_default;
  return runOnStack(BaseStackSize + (depth * StackPerState), std::packaged_task<bool()>([&] {
                      return std::regex_search(name, compiled_->regex, flags);
                    }));
}

} // namespace mneme
