#include "binary/CodeImage.hpp"

#include "binary/Hash.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <cxxabi.h>
#include <elf.h>
#include <memory>
#include <stdexcept>
#include <sys/mman.h>
#include <unistd.h>

namespace mneme {
namespace {

/// The type that relocatable cubins give to variables.
constexpr unsigned CudaObjectType = 13;

// The readers below throw std::out_of_range for whatever lies outside the file.

template <class T> T loadAt(std::string_view bytes, std::uint64_t offset) {
  const std::string_view field = bytes.substr(offset, sizeof(T));
  if (field.size() != sizeof(T))
    throw std::out_of_range("truncated ELF");
  T value;
  std::memcpy(&value, field.data(), field.size());
  return value;
}

std::string_view stringAt(std::string_view image, const Elf64_Shdr &table, std::uint64_t offset) {
  const std::string_view rest = image.substr(table.sh_offset, table.sh_size).substr(offset);
  return rest.substr(0, rest.find('\0'));
}

std::vector<Elf64_Shdr> readSections(std::string_view image, const Elf64_Ehdr &header) {
  const std::string_view table = image.substr(header.e_shoff);
  // A count too large for the header is kept in the first section.
  const std::uint64_t count =
      header.e_shnum != 0 ? header.e_shnum : loadAt<Elf64_Shdr>(table, 0).sh_size;
  std::vector<Elf64_Shdr> sections;
  while (sections.size() < count)
    sections.push_back(loadAt<Elf64_Shdr>(table, sections.size() * sizeof(Elf64_Shdr)));
  return sections;
}

template <class Row> std::vector<Row> rowsIn(std::string_view section) {
  std::vector<Row> rows(section.size() / sizeof(Row));
  section.copy(reinterpret_cast<char *>(rows.data()), rows.size() * sizeof(Row));
  return rows;
}

} // namespace

CodeImage::Contents CodeImage::read(std::string_view image) {
  const auto header = loadAt<Elf64_Ehdr>(image, 0);
  if (!image.starts_with(ELFMAG) || header.e_ident[EI_CLASS] != ELFCLASS64)
    return {};
  const std::vector<Elf64_Shdr> sections = readSections(image, header);
  const Elf64_Shdr &sectionNames =
      sections.at(header.e_shstrndx == SHN_XINDEX ? sections.at(0).sh_link : header.e_shstrndx);
  auto table = std::ranges::find(sections, SHT_SYMTAB, &Elf64_Shdr::sh_type);
  if (table == sections.end())
    table = std::ranges::find(sections, SHT_DYNSYM, &Elf64_Shdr::sh_type);
  if (table == sections.end())
    return {};

  Contents contents;
  for (const Elf64_Shdr &section : sections)
    if (section.sh_type != SHT_NOBITS && section.sh_offset <= image.size())
      contents.sections[stringAt(image, sectionNames, section.sh_name)] =
          image.substr(section.sh_offset, section.sh_size);
  const std::string_view entries = image.substr(table->sh_offset, table->sh_size);
  for (std::size_t offset = 0; offset < entries.size(); offset += sizeof(Elf64_Sym)) {
    const auto entry = loadAt<Elf64_Sym>(entries, offset);
    const unsigned type = ELF64_ST_TYPE(entry.st_info);
    const bool defined = entry.st_shndx != SHN_UNDEF;
    if (type != STT_FUNC && (!defined || (type != STT_OBJECT && type != CudaObjectType)))
      continue;
    const bool inSection = entry.st_shndx < SHN_LORESERVE;
    (defined ? contents.symbols : contents.imports)
        .push_back({.name = stringAt(image, sections.at(table->sh_link), entry.st_name),
                    .section = inSection ? stringAt(image, sectionNames,
                                                    sections.at(entry.st_shndx).sh_name)
                                         : std::string_view(),
                    .index = static_cast<std::uint32_t>(offset / sizeof(Elf64_Sym)),
                    .value = entry.st_value,
                    .size = entry.st_size,
                    .isFunction = type == STT_FUNC,
                    .isExported = ELF64_ST_BIND(entry.st_info) != STB_LOCAL &&
                                  ELF64_ST_VISIBILITY(entry.st_other) == STV_DEFAULT});
  }
  std::ranges::sort(contents.symbols, {},
                    [](const Symbol &each) { return std::pair(each.name, each.value); });
  return contents;
}

std::uint64_t CodeImage::hash() const {
  std::call_once(hashed_, [this] { hash_ = Hash().add(bytes_).value(); });
  return hash_;
}

std::uint64_t CodeImage::digestOfCode(std::string_view kernel) const {
  constexpr std::array<std::string_view, 7> Prefixes{
      ".text", ".rodata", ".data", ".nv.constant", ".nv.global", ".rel.nv.", ".rela.nv."};
  // A sum does not depend on the order of the sections, which follows their names.
  std::call_once(summed_, [&] {
    for (const auto &[name, bytes] : contents().sections)
      if (name.find("debug") == std::string_view::npos &&
          std::ranges::any_of(Prefixes, [&](auto prefix) { return name.starts_with(prefix); }))
        sumOfSections_ += Hash().add(bytes).value();
  });
  Hash digest;
  digest.add(sumOfSections_);
  for (const Symbol &symbol : std::ranges::equal_range(symbols(), kernel, {}, &Symbol::name))
    digest.add(section(symbol.section)).add(symbol.value);
  return digest.value();
}

const CodeImage::Contents &CodeImage::contents() const {
  std::call_once(parsed_, [this] {
    try {
      contents_ = read(bytes_);
    } catch (const std::out_of_range &) {
      contents_ = {};
    }
  });
  return contents_;
}

std::string_view CodeImage::section(std::string_view name) const {
  const auto found = contents().sections.find(name);
  return found == contents().sections.end() ? std::string_view() : found->second;
}

bool CodeImage::definesFunction(std::string_view name) const {
  return std::ranges::any_of(std::ranges::equal_range(symbols(), name, {}, &Symbol::name),
                             &Symbol::isFunction);
}

std::string_view CodeImage::functionAt(std::uint64_t value) const {
  for (const Symbol &symbol : symbols())
    if (symbol.isFunction && symbol.value == value)
      return symbol.name;
  return {};
}

bool CodeImage::redirectImport(std::uint64_t bias, std::string_view import,
                               void (*function)()) const {
  const auto table = rowsIn<Elf64_Sym>(section(".dynsym"));
  const std::string_view names = section(".dynstr");
  const auto page = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  bool isFound = false;
  for (const char *relocations : {".rela.plt", ".rela.dyn"})
    for (const auto &relocation : rowsIn<Elf64_Rela>(section(relocations))) {
      const std::string_view name = names.substr(table.at(ELF64_R_SYM(relocation.r_info)).st_name);
      const std::uint64_t slot = bias + relocation.r_offset;
      if (name.substr(0, name.find('\0')) == import &&
          ::mprotect(reinterpret_cast<void *>(slot - (slot % page)), page,
                     PROT_READ | PROT_WRITE) == 0) {
        *reinterpret_cast<void (**)()>(slot) = function;
        isFound = true;
      }
    }
  return isFound;
}

std::string demangle(const std::string &symbol) {
  // With -rdc, nvcc puts the name of its file before the symbol of a static kernel.
  if (const std::size_t own = symbol.find("__Z");
      symbol.starts_with("__nv_static_") && own != std::string::npos)
    return demangle(symbol.substr(own + 1));
  // Without this test, a C kernel named "f" would come back as the type "float".
  if (!symbol.starts_with("_Z"))
    return symbol;
  const std::unique_ptr<char, void (*)(void *)> name(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

} // namespace mneme
