"""Reads the kernels and variables of a cubin or a shared library, without loading it."""

import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from mneme import _core
from mneme._support.text import decode, encode
from mneme.binary.bitcode import BITCODE_MAGIC

#: The scopes of a file's private symbols. Their names differ from one compilation to the next.
_PRIVATE_SCOPE = re.compile(r"(?:\(anonymous namespace\)|_INTERNAL_\w+|_GLOBAL__N_\w+)::")
#: Strings, vtables and the like, which belong to one build.
_OF_ONE_BUILD = ("$", ".", "completed.", "DW.ref.", "_ZSt", "_ZT", "llvm_$_")
#: Clang's -fembed-bitcode puts the IR of each source file into a variable whose name starts so.
_EMBEDDED_IR = b"llvm_$_embedded_$_module"
_COMPILERS_OWN = ("__", *_OF_ONE_BUILD)
#: The headers of these libraries put their placeholders and policies into every module.
_LIBRARY_SCOPES = ("std::", "cuda::", "thrust::", "cub::", "desul::")
#: Clang's built-in variables, and the strings of Triton.
_BUILT_IN = re.compile(r"(?:threadIdx|blockIdx|blockDim|gridDim|warpSize)\Z|_\$_str")
_TRITONS_STRING = re.compile(r"_\$_str|(?:assert(?:Message|File|Func)|printf(?:Format|Prefix))_\d")
_VARIABLE_SECTIONS = re.compile(rb"\.data$|\.bss$|\.nv\.global|\.nv\.constant(?!0)")

# A kernel's `.nv.info` is a list of attributes, which NVIDIA does not document. A test holds these
# to what ptxas writes.
_SIZED_FORMAT = 4
_PARAMETER, _LARGE_PARAMETER, _REQUIRED_BLOCK, _PARAMETER_BANK = 0x17, 0x45, 0x10, 0x0A
#: Where the header of a file has its type, and the type of one that is not linked yet.
_TYPE, _RELOCATABLE = slice(16, 18), b"\1\0"
#: Where the header of a section has its size.
SECTION_SIZE_OFFSET = 32


def has_second_form(section_names: Iterable[str]) -> bool:
    """Whether a cubin holds its code twice, each with its own constant banks, as from Blackwell on.

    Mneme cannot edit the second form.
    """
    return any(name.startswith(".nv.merc") for name in section_names)


def demangle(symbol: str) -> str:
    return decode(_core.demangle(encode(symbol)))


def _without_file_prefix(symbol: str) -> str:
    """With -rdc, nvcc puts the name of its file before a static symbol."""
    found = re.match(r"__nv_static_(\d{1,4})_", symbol)
    return symbol[found.end() + int(found[1]) + 1 :] if found else symbol


def source_name(symbol: str) -> str:
    """The symbol's name in the source, which is the same in every build."""
    return _PRIVATE_SCOPE.sub("", demangle(_without_file_prefix(symbol)))


def is_compilers_own(symbol: str) -> bool:
    """Whether the compiler or its libraries define that variable, and not the program."""
    is_reserved = _without_file_prefix(symbol).startswith(_COMPILERS_OWN)
    name = source_name(symbol)
    return is_reserved or name.startswith(_LIBRARY_SCOPES) or bool(_BUILT_IN.match(name))


def is_constant_of_compiler(symbol: str) -> bool:
    """Whether the variable is one of the compiler's strings or tables, which nothing writes."""
    own = _without_file_prefix(symbol)
    return own.startswith((*_OF_ONE_BUILD, "__cudart_")) or bool(_TRITONS_STRING.match(own))


def has_lambda(symbol: str) -> bool:
    """Whether a kernel is a template's instance for a lambda."""
    return bool(re.match(r"_Z.*Ul\w*E\d*_", _without_file_prefix(symbol)))


def function_name(symbol: str) -> str:
    """The name by which source code would take its address, such as `ns::axpy<float>`."""
    name = source_name(symbol).removeprefix("void ")
    depth = 0
    for at in range(name.rfind(")"), -1, -1):
        depth += (name[at] == ")") - (name[at] == "(")
        if depth == 0:
            return name[:at]
    return name


def unqualified_name(symbol: str) -> str:
    """Without its namespaces and its template's arguments, such as `axpy`."""
    return function_name(symbol).partition("<")[0].rpartition("::")[2]


@dataclass(frozen=True)
class Variable:
    symbol: str
    #: In a shared library, the distance from the address at which the library is loaded.
    offset: int
    size: int
    #: Whether it is `__constant__`, so that no kernel writes it.
    is_constant: bool

    @property
    def is_of_one_build(self) -> bool:
        """Whether a namesake in another build is something else, as with strings and vtables."""
        return _without_file_prefix(self.symbol).startswith(_OF_ONE_BUILD)


class MachineCode:
    """A file that is not a valid ELF file counts as having neither kernels nor variables."""

    def __init__(self, image: bytes) -> None:
        self._image = _core.CodeImage(image)
        #: It was compiled with -rdc, and must be linked before it can be loaded.
        self.is_relocatable = image[_TYPE] == _RELOCATABLE

    @cached_property
    def all_variables(self) -> list[Variable]:
        return [
            Variable(decode(name), offset, size, section.startswith(b".nv.constant"))
            for name, section, offset, size, is_function in self._image.symbols()
            if size and not is_function and _VARIABLE_SECTIONS.match(section)
            if not name.startswith(_EMBEDDED_IR)
        ]

    @property
    def bitcode(self) -> tuple[bytes, ...]:
        """The LLVM IR that Clang has embedded in a cubin: one module for each source file."""
        rows = [row for row in self._image.symbols() if row[0].startswith(_EMBEDDED_IR)]
        sections = {name: self._image.section(name) for name in {row[1] for row in rows}}
        modules = (sections[section][at : at + size] for _, section, at, size, _ in rows)
        return tuple(each for each in modules if each.startswith(BITCODE_MAGIC))

    @property
    def debug_ptx(self) -> bytes:
        """The PTX that a cubin with line tables was made from. One that was linked has none."""
        text = self._image.section(b".nv_debug_ptx_txt").replace(b"\0", b"\n")
        # Its debug information is gone, so it must not claim to have any.
        return re.sub(rb"(\.target\s+\w+),\s*debug", rb"\1", text, count=1)

    @property
    def variables(self) -> list[Variable]:
        """The program's variables, without those that the compiler adds."""
        return [
            each
            for each in self.all_variables
            if not _without_file_prefix(each.symbol).startswith(_COMPILERS_OWN)
        ]

    def text_of(self, kernel: str) -> bytes:
        """A cubin's instructions for a kernel."""
        return self._image.section(encode(f".text.{kernel}"))

    def instructions(self, kernel: str) -> bytes:
        """A cubin's code for a kernel, with the literals that it keeps in constant memory."""
        return self.text_of(kernel) + self._image.section(encode(f".nv.constant2.{kernel}"))

    def digest_of_code(self, kernel: str) -> str:
        """What the recorder knows a kernel's code by; see cpp/binary/CodeImage.hpp."""
        return f"{self._image.digest_of_code(encode(kernel)):016x}"

    @cached_property
    def called_code(self) -> set[bytes]:
        """The instructions of a cubin's functions that are no kernels, and no part of one."""
        return {self.instructions(name) for name in self.functions.keys() - self.kernels} - {b""}

    @cached_property
    def function_sizes(self) -> dict[str, int]:
        rows = self._image.symbols()
        return {decode(name): size for name, _, _, size, is_code in rows if is_code}

    @cached_property
    def functions(self) -> dict[str, int]:
        """The offset of each function that it defines, by its symbol."""
        return {decode(name): at for name, _, at, _, is_code in self._image.symbols() if is_code}

    @cached_property
    def kernels(self) -> list[str]:
        """The kernels of a cubin. Of its functions, only they have a bank of launch constants."""
        return [
            decode(name)
            for name, _, _, _, is_function in self._image.symbols()
            if is_function and self._image.section(b".nv.constant0." + name)
        ]

    def imports(self, function: str) -> bool:
        """Whether the code calls this function, and leaves it to the loader to supply it."""
        return self._image.imports(encode(function))

    def _attributes(self, kernel: str, words: int = 3) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Those that consist of so many words."""
        attributes, at = self._image.section(encode(f".nv.info.{kernel}")), 0
        while at + 4 <= len(attributes):
            form, attribute, size = struct.unpack_from("<BBH", attributes, at)
            value = attributes[at + 4 : at + 4 + size] if form == _SIZED_FORMAT else b""
            if len(value) == 4 * words:
                yield attribute, struct.unpack(f"<{words}I", value)
            at += 4 + len(value)

    def parameter_sizes(self, kernel: str) -> list[int]:
        """The driver shows their count only by failing a call, which compute-sanitizer reports."""
        sizes = {
            place & 0xFFFF: flags >> 18 if attribute == _PARAMETER else flags & 0xFFFF
            for attribute, (_, place, flags) in self._attributes(kernel)
            if attribute in (_PARAMETER, _LARGE_PARAMETER)
        }
        return [sizes[number] for number in sorted(sizes)]

    def start_of_parameters(self, kernel: str) -> int:
        """Their offset in the first bank of constants."""
        _, place = dict(self._attributes(kernel, 2)).get(_PARAMETER_BANK, (0, 0))
        return place & 0xFFFF

    def count_parameters(self, kernel: str) -> int:
        return len(self.parameter_sizes(kernel))

    def required_block(self, kernel: str) -> tuple[int, int, int] | None:
        """The only block that the kernel can be launched with, if there is only one."""
        sides = dict(self._attributes(kernel)).get(_REQUIRED_BLOCK)
        return (sides[0], sides[1], sides[2]) if sides else None
