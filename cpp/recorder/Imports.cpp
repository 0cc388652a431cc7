#include "recorder/Imports.hpp"

#include <atomic>
#include <link.h>
#include <span>
#include <sys/mman.h>
#include <unistd.h>

namespace mneme::recorder {
namespace {

struct Redirection {
  std::string_view library;
  std::string_view function;
  void *replacement;
};

class DynamicObject {
public:
  explicit DynamicObject(const dl_phdr_info &object)
      : bias_(object.dlpi_addr), segments_(object.dlpi_phdr, object.dlpi_phnum) {
    for (const Elf64_Phdr &segment : segments_)
      if (segment.p_type == PT_DYNAMIC)
        dynamic_ = reinterpret_cast<const Elf64_Dyn *>(bias_ + segment.p_vaddr);
  }

  [[nodiscard]] bool links(std::string_view library) const {
    for (const Elf64_Dyn *entry = dynamic_; entry != nullptr && entry->d_tag != DT_NULL; ++entry)
      if (entry->d_tag == DT_NEEDED && table<char>(DT_STRTAB) + entry->d_un.d_val == library)
        return true;
    return false;
  }

  void redirect(const Redirection &wanted) const {
    const auto *symbols = table<Elf64_Sym>(DT_SYMTAB);
    const char *names = table<char>(DT_STRTAB);
    for (const auto &[where, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}})
      for (const Elf64_Rela &relocation :
           std::span(table<Elf64_Rela>(where), value(size) / sizeof(Elf64_Rela)))
        if (const auto symbol = ELF64_R_SYM(relocation.r_info);
            symbol != 0 && names + symbols[symbol].st_name == wanted.function)
          overwrite(bias_ + relocation.r_offset, wanted.replacement);
  }

private:
  [[nodiscard]] std::uint64_t value(std::int64_t tag) const {
    for (const Elf64_Dyn *entry = dynamic_; entry->d_tag != DT_NULL; ++entry)
      if (entry->d_tag == tag)
        return entry->d_un.d_val;
    return 0;
  }

  /// Some loaders add the bias to these entries, and some do not.
  template <class Entry> [[nodiscard]] const Entry *table(std::int64_t tag) const {
    const std::uint64_t address = value(tag);
    return reinterpret_cast<const Entry *>(address < bias_ ? bias_ + address : address);
  }

  void overwrite(std::uint64_t slot, void *pointer) const {
    const auto pageSize = static_cast<std::uint64_t>(::getpagesize());
    const auto pageOf = [&](std::uint64_t address) { return address - (address % pageSize); };
    bool isData = false;
    bool isSealed = false;
    for (const Elf64_Phdr &segment : segments_) {
      const std::uint64_t begin = bias_ + segment.p_vaddr;
      const std::uint64_t end = begin + segment.p_memsz;
      if (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) != 0)
        isData |= begin <= slot && slot < end;
      if (segment.p_type == PT_GNU_RELRO)
        isSealed |= pageOf(begin) <= slot && slot < pageOf(end);
    }
    void *page = reinterpret_cast<void *>(pageOf(slot));
    if (!isData || (isSealed && ::mprotect(page, pageSize, PROT_READ | PROT_WRITE) != 0))
      return;
    std::atomic_ref(*reinterpret_cast<void **>(slot)) = pointer;
    if (isSealed)
      ::mprotect(page, pageSize, PROT_READ);
  }

  std::uint64_t bias_;
  std::span<const Elf64_Phdr> segments_;
  const Elf64_Dyn *dynamic_ = nullptr;
};

} // namespace

void redirectImports(std::string_view library, std::string_view function, void *replacement) {
  Redirection redirection{.library = library, .function = function, .replacement = replacement};
  ::dl_iterate_phdr(
      [](dl_phdr_info *info, std::size_t /*size*/, void *data) {
        const auto &wanted = *static_cast<const Redirection *>(data);
        if (const DynamicObject object(*info); object.links(wanted.library))
          object.redirect(wanted);
        return 0;
      },
      &redirection);
}

} // namespace mneme::recorder
