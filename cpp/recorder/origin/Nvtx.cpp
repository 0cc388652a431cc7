// The recorder as an NVTX tool. Each library that uses NVTX loads the one that
// NVTX_INJECTION64_PATH names, and lets it fill in a table of functions. This needs no CUPTI, and
// so serves the host vendor too.
#include "recorder/origin/Ranges.hpp"
#include "runtime/ProcessWide.hpp"

#include <filesystem>
#include <set>

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

namespace mneme::recorder {
namespace {

/// The handle of a domain or of a registered string is the address of its text in this set.
struct Interned {
  std::mutex mutex;
  std::set<std::string, std::less<>> texts;
};

std::string textOf(const char *text) { return text != nullptr ? text : ""; }

std::string textOf(const wchar_t *text) {
  try {
    const std::wstring_view wide = text != nullptr ? text : L"";
    return std::filesystem::path(std::u32string(wide.begin(), wide.end())).string();
  } catch (const std::exception &) {
    return "?"; // It is not Unicode.
  }
}

std::string textOf(const nvtxEventAttributes_t *event) {
  switch (event != nullptr ? event->messageType : NVTX_MESSAGE_UNKNOWN) {
  case NVTX_MESSAGE_TYPE_ASCII:
    return textOf(event->message.ascii);
  case NVTX_MESSAGE_TYPE_UNICODE:
    return textOf(event->message.unicode);
  case NVTX_MESSAGE_TYPE_REGISTERED:
    return textOf(reinterpret_cast<const char *>(event->message.registered));
  default:
    return "";
  }
}

template <class Text> const char *intern(Text text) {
  auto &interned = runtime::processWide<Interned>();
  const std::scoped_lock lock(interned.mutex);
  return interned.texts.insert(textOf(text)).first->c_str();
}

template <class Text> const char *registerString(const void * /*domain*/, Text text) {
  return intern(text);
}

// A push and a pop return what they do without any tool.
template <class Text> int pushIn(const void *domain, Text text) {
  pushRange(domain, textOf(text));
  return NVTX_NO_PUSH_POP_TRACKING;
}

int popIn(const void *domain) {
  popRange(domain);
  return NVTX_NO_PUSH_POP_TRACKING;
}

template <class Text> int push(Text text) { return pushIn(nullptr, text); }
int pop() { return popIn(nullptr); }

template <class Text> nvtxRangeId_t start(Text text) { return startRange(textOf(text)); }
nvtxRangeId_t startIn(const void * /*domain*/, const nvtxEventAttributes_t *event) {
  return start(event);
}
void endIn(const void * /*domain*/, nvtxRangeId_t number) { endRange(number); }

class Table {
public:
  Table(const NvtxExportTableCallbacks &callbacks, NvtxCallbackModule module) {
    if (callbacks.GetModuleFunctionTable(module, &slots_, &size_) == 0)
      size_ = 0;
  }

  template <class Function> void set(unsigned id, Function *function) {
    if (id < size_ && slots_[id] != nullptr)
      *slots_[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  }

private:
  NvtxFunctionTable slots_ = nullptr;
  unsigned size_ = 0;
};

void fillTables(const NvtxExportTableCallbacks &callbacks) {
  using Narrow = const char *;
  using Wide = const wchar_t *;
  using Event = const nvtxEventAttributes_t *;
  Table core(callbacks, NVTX_CB_MODULE_CORE);
  core.set(NVTX_CBID_CORE_RangePushA, push<Narrow>);
  core.set(NVTX_CBID_CORE_RangePushW, push<Wide>);
  core.set(NVTX_CBID_CORE_RangePushEx, push<Event>);
  core.set(NVTX_CBID_CORE_RangePop, pop);
  core.set(NVTX_CBID_CORE_RangeStartA, start<Narrow>);
  core.set(NVTX_CBID_CORE_RangeStartW, start<Wide>);
  core.set(NVTX_CBID_CORE_RangeStartEx, start<Event>);
  core.set(NVTX_CBID_CORE_RangeEnd, endRange);
  Table domains(callbacks, NVTX_CB_MODULE_CORE2);
  domains.set(NVTX_CBID_CORE2_DomainCreateA, intern<Narrow>);
  domains.set(NVTX_CBID_CORE2_DomainCreateW, intern<Wide>);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringA, registerString<Narrow>);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringW, registerString<Wide>);
  domains.set(NVTX_CBID_CORE2_DomainRangePushEx, pushIn<Event>);
  domains.set(NVTX_CBID_CORE2_DomainRangePop, popIn);
  domains.set(NVTX_CBID_CORE2_DomainRangeStartEx, startIn);
  domains.set(NVTX_CBID_CORE2_DomainRangeEnd, endIn);
}

} // namespace
} // namespace mneme::recorder

// NOLINTNEXTLINE(readability-identifier-naming): NVTX's name.
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t exportTable) {
  const auto *callbacks =
      static_cast<const NvtxExportTableCallbacks *>(exportTable(NVTX_ETID_CALLBACKS));
  if (callbacks == nullptr)
    return 0;
  mneme::recorder::fillTables(*callbacks);
  return 1;
}
