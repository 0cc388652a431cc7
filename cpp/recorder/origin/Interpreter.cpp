#include "recorder/origin/Interpreter.hpp"

#include "recorder/origin/Ranges.hpp"
#include "snapshot/Threads.hpp"

#include <dlfcn.h>
#include <future>
#include <nlohmann/json.hpp>

namespace mneme::recorder {
namespace {

/// The launching thread may hold a lock that the holder of the GIL waits for. So a thread of ours
/// takes the GIL, and the launch goes on without an answer after this long.
constexpr std::chrono::seconds PatienceWithPython{3};

template <class Signature> Signature *inProgram(const char *name) {
  return reinterpret_cast<Signature *>(::dlsym(RTLD_DEFAULT, name));
}

/// The functions of CPython that are used here. All but the last are of its stable interface.
struct PythonApi {
  using Object = void *;

  int (*isInitialized)() = inProgram<int()>("Py_IsInitialized");
  int (*takeGil)() = inProgram<int()>("PyGILState_Ensure");
  void (*dropGil)(int) = inProgram<void(int)>("PyGILState_Release");
  void *(*ownThread)() = inProgram<void *()>("PyGILState_GetThisThreadState");
  void *(*saveThread)() = inProgram<void *()>("PyEval_SaveThread");
  void (*restoreThread)(void *) = inProgram<void(void *)>("PyEval_RestoreThread");
  int (*addPendingCall)(int (*)(void *),
                        void *) = inProgram<int(int (*)(void *), void *)>("Py_AddPendingCall");
  Object (*compile)(const char *, const char *,
                    int) = inProgram<Object(const char *, const char *, int)>("Py_CompileString");
  Object (*evaluate)(Object, Object,
                     Object) = inProgram<Object(Object, Object, Object)>("PyEval_EvalCode");
  Object (*builtins)() = inProgram<Object()>("PyEval_GetBuiltins");
  Object (*newDict)() = inProgram<Object()>("PyDict_New");
  int (*setItem)(Object, const char *,
                 Object) = inProgram<int(Object, const char *, Object)>("PyDict_SetItemString");
  Object (*getItem)(Object,
                    const char *) = inProgram<Object(Object, const char *)>("PyDict_GetItemString");
  Object (*getFromSys)(const char *) = inProgram<Object(const char *)>("PySys_GetObject");
  Object (*call)(Object, const char *,
                 ...) = inProgram<Object(Object, const char *, ...)>("PyObject_CallFunction");
  const char *(*bytesOf)(Object) = inProgram<const char *(Object)>("PyBytes_AsString");
  void (*release)(Object) = inProgram<void(Object)>("Py_DecRef");
  void (*clearError)() = inProgram<void()>("PyErr_Clear");
  /// The state of the thread that holds the GIL. It has its public name since Python 3.13.
  void *(*runningThread)() = inProgram<void *()>(::dlsym(RTLD_DEFAULT,
                                                         "PyThreadState_GetUnchecked") != nullptr
                                                     ? "PyThreadState_GetUnchecked"
                                                     : "_PyThreadState_UncheckedGet");

  /// Null unless the program is running an interpreter now.
  static const PythonApi *running() {
    static const PythonApi api;
    return api.runningThread != nullptr && api.isInitialized() != 0 ? &api : nullptr;
  }

  /// The caller holds the GIL. Null if the source cannot be run, as by a very old Python.
  [[nodiscard]] Object function(const std::string &source, const char *name) const {
    constexpr int WholeFile = 257;
    Object globals = getFromSys("_mneme_recorder"); // The source leaves them there.
    if (globals == nullptr) {
      Object own = newDict();
      Object code = compile(source.c_str(), "<mneme>", WholeFile);
      if (own != nullptr && code != nullptr && setItem(own, "__builtins__", builtins()) == 0)
        release(evaluate(code, own, own));
      release(code);
      release(own);
      clearError();
      globals = getFromSys("_mneme_recorder");
    }
    return globals != nullptr ? getItem(globals, name) : nullptr;
  }

  /// Takes the result of a call. Empty if the call has raised an exception.
  [[nodiscard]] std::string textOf(Object result) const {
    const char *bytes = result != nullptr ? bytesOf(result) : nullptr;
    std::string text = bytes != nullptr ? bytes : "";
    release(result);
    clearError();
    return text;
  }
};

/// Gives up the GIL for its lifetime, if the calling thread holds it.
class WithoutGil {
public:
  explicit WithoutGil(const PythonApi &api)
      : api_(&api), saved_(api.ownThread() != nullptr && api.ownThread() == api.runningThread()
                               ? api.saveThread()
                               : nullptr) {}
  WithoutGil(const WithoutGil &) = delete;
  WithoutGil &operator=(const WithoutGil &) = delete;
  ~WithoutGil() {
    if (saved_ != nullptr)
      api_->restoreThread(saved_);
  }

private:
  const PythonApi *api_;
  void *saved_;
};

struct Question {
  std::promise<std::string> answer;
  /// Set by whichever comes first: the answer, or the end of the asker's patience.
  std::atomic<bool> isSettled{false};
};

// The program's interpreter calls these two and isAwaited(), through ctypes.
std::uint64_t enterModule(const char *name) noexcept { return pushRange(DomainOfModules, name); }
void leaveModule(const char *call) noexcept { popRange(DomainOfModules, call); }

Extent extentIn(const Json &row) {
  const DeviceAddress begin{row.at(0).get<std::uint64_t>()};
  return {.begin = begin, .end = begin + row.at(1).get<std::uint64_t>()};
}

PythonState stateIn(const Json &answer) {
  PythonState state;
  for (const Json &row : answer.at("frames"))
    state.frames.push_back(
        {.file = row.at(0), .line = row.at(1), .function = row.at(2), .isUsers = row.at(3)});
  std::ranges::transform(answer.at("segments"), std::back_inserter(state.segments), extentIn);
  std::ranges::transform(answer.at("blocks"), std::back_inserter(state.blocks), extentIn);
  for (const Json &row : answer.at("tensors"))
    state.tensors.push_back({.extent = extentIn(row), .type = row.at(2), .shape = row.at(3)});
  return state;
}

} // namespace

PythonState Interpreter::ask(Detail detail) noexcept try {
  const PythonApi *api = source_->empty() || *overdue_ > 0 ? nullptr : PythonApi::running();
  if (api == nullptr)
    return {};
  const auto question = std::make_shared<Question>();
  std::future<std::string> answer = question->answer.get_future();
  const WithoutGil othersMayRun(*api);
  startDetached([api, question, detail, source = source_, overdue = overdue_,
                 asker = ::pthread_self(), isAutograds = isAutogradThread()] {
    const int before = api->takeGil();
    PythonApi::Object function = api->function(*source, "describe");
    const std::string text =
        api->textOf(function != nullptr ? api->call(function, "kii", asker, int{isAutograds},
                                                    static_cast<int>(detail))
                                        : nullptr);
    api->dropGil(before);
    question->answer.set_value(text);
    if (question->isSettled.exchange(true))
      --*overdue;
  });
  if (answer.wait_for(PatienceWithPython) != std::future_status::ready &&
      !question->isSettled.exchange(true)) {
    ++*overdue_;
    throw std::runtime_error("another thread keeps the interpreter busy");
  }
  const std::string text = answer.get();
  if (!text.starts_with('{'))
    throw std::runtime_error(text.empty() ? "its Python is too old" : text);
  return stateIn(Json::parse(text));
} catch (const std::exception &error) {
  report_->warn(std::string("some records lack their Python line, and hold more of PyTorch's "
                            "memory than they need: ") +
                error.what());
  return {};
}

void Interpreter::followPyTorch() noexcept {
  if (!config_->followsOperators && config_->followedModules.empty())
    return;
  const PythonApi *api = source_->empty() || isFollowing_ ? nullptr : PythonApi::running();
  if (api != nullptr && !isFollowing_.exchange(true) &&
      api->addPendingCall(startFollowing, this) != 0)
    isFollowing_ = false;
}

int Interpreter::startFollowing(void *self) {
  auto &interpreter = *static_cast<Interpreter *>(self);
  const PythonApi *api = PythonApi::running();
  PythonApi::Object function =
      api != nullptr ? api->function(*interpreter.source_, "follow") : nullptr;
  if (function == nullptr)
    return 0;
  const Config &config = *interpreter.config_;
  PythonApi::Object result =
      api->call(function, "isKKK", int{config.followsOperators}, config.followedModules.c_str(),
                &enterModule, &isAwaited, &leaveModule);
  if (result == nullptr) // Only what is meant for the program gets here, such as Ctrl-C.
    return -1;
  if (const std::string outcome = api->textOf(result); outcome == "later")
    interpreter.isFollowing_ = false;
  else if (!outcome.empty())
    interpreter.report_->problem("PyTorch's operators and modules cannot be followed: " + outcome);
  return 0;
}

} // namespace mneme::recorder
