"""Reads the kernels and variables of a cubin or a shared library, without loading it."""

import re
import struct
from dataclasses import dataclass

from mneme import _core
from mneme._support.text import decode, encode

#: What makes the names of a file's own symbols differ from one compilation to the next.
_PRIVATE_SCOPE = re.compile(r"(?:\(anonymous namespace\)|_INTERNAL_\w+|_GLOBAL__N_\w+)::")
#: Strings, vtables and the like, which belong to one build.
_COMPILERS_OWN = ("$", ".", "__", "completed.", "DW.ref.", "_ZSt", "_ZT")
_VARIABLE_SECTIONS = re.compile(r"\.data$|\.bss$|\.nv\.global|\.nv\.constant(?!0)")

# A kernel's `.nv.info` is a list of attributes, which NVIDIA does not document. A test holds these
# to what ptxas writes.
_SIZED_FORMAT = 4
_PARAMETER_ATTRIBUTES = (0x17, 0x45)


def demangle(symbol: str) -> str:
    return decode(_core.demangle(encode(symbol)))


def _without_file_prefix(symbol: str) -> str:
    """With -rdc, nvcc puts the name of its file before a static symbol."""
    found = re.match(r"__nv_static_(\d{1,4})_", symbol)
    return symbol[found.end() + int(found[1]) + 1 :] if found else symbol


def source_name(symbol: str) -> str:
    """The same for a symbol in every build of its source."""
    return _PRIVATE_SCOPE.sub("", demangle(_without_file_prefix(symbol)))


def function_name(symbol: str) -> str:
    """As source code would take its address: `ns::axpy<float>`."""
    name = source_name(symbol).removeprefix("void ")
    depth = 0
    for at in range(name.rfind(")"), -1, -1):
        depth += (name[at] == ")") - (name[at] == "(")
        if depth == 0:
            return name[:at]
    return name


@dataclass(frozen=True)
class Variable:
    symbol: str
    #: In a shared library, from where it is loaded.
    offset: int
    size: int
    #: `__constant__`, so that no kernel writes it.
    is_constant: bool


class MachineCode:
    """A file that is no sound ELF has neither kernels nor variables."""

    def __init__(self, image: bytes) -> None:
        self._image = _core.CodeImage(image)
        symbols = [(decode(each[0]), decode(each[1]), *each[2:]) for each in self._image.symbols()]
        #: The program's own.
        self.variables = [
            Variable(name, offset, size, section.startswith(".nv.constant"))
            for name, section, offset, size, is_function in symbols
            if size
            and not is_function
            and _VARIABLE_SECTIONS.match(section)
            and not _without_file_prefix(name).startswith(_COMPILERS_OWN)
        ]
        #: A cubin's. Only a kernel has a bank of constants for its launch.
        self.kernels = [
            name
            for name, _, _, _, is_function in symbols
            if is_function and self._image.section(encode(f".nv.constant0.{name}"))
        ]

    def count_parameters(self, kernel: str) -> int:
        """The driver tells only by a call that fails, which compute-sanitizer reports."""
        attributes = self._image.section(encode(f".nv.info.{kernel}"))
        count = at = 0
        while at + 4 <= len(attributes):
            form, attribute, size = struct.unpack_from("<BBH", attributes, at)
            count += attribute in _PARAMETER_ATTRIBUTES
            at += 4 + (size if form == _SIZED_FORMAT else 0)
        return count
