"""Compiles a variant of a host kernel into a shared library."""

import shlex
from pathlib import Path

from mneme._support.files import scratch_directory
from mneme._support.installation import build_settings
from mneme._support.text import encode
from mneme.building.templates import SEARCH
from mneme.building.tools import run_tool
from mneme.building.variant_file import VariantFile

#: The name of an array in the library. It holds the kernel's address, its invoker's address, and
#: the size of each parameter.
DESCRIPTION = "mnemeVariant"

#: Hidden symbols keep two variants in one process from sharing their static variables.
LIBRARY_FLAGS = ("-shared", "-fPIC", "-fvisibility=hidden")

_TRAILER = """
#line 1 "%s"
#include "mneme/MnemeHost.hpp"
template <class... Parameters>
std::array<std::uintptr_t, 2 + sizeof...(Parameters)>
mnemeDescribe(void (*kernel)(mneme::host::Index, Parameters...)) {
  return {reinterpret_cast<std::uintptr_t>(kernel),
          reinterpret_cast<std::uintptr_t>(mneme::host::detail::Signature<Parameters...>::invoke),
          sizeof(Parameters)...};
}
extern "C" { __attribute__((used)) auto %s = mnemeDescribe(&%s); }
"""


def including(source: Path) -> bytes:
    """Text that compiles that file where it lies."""
    return encode(f'#include "{source}"\n')


def with_description(text: bytes, kernel: str) -> bytes:
    return text + encode(_TRAILER % (SEARCH, DESCRIPTION, kernel))


def link_flags() -> list[str]:
    return shlex.split(build_settings()["ldflags"])


def command() -> list[str]:
    settings = build_settings()
    return [*shlex.split(f"{settings['cxx']} -std=c++20 -O2 {settings['cflags']}"), *LIBRARY_FLAGS]


def compile_library(file: VariantFile, kernel: str) -> tuple[bytes, str]:
    """Returns the library and the log. Raises CompileError and MachineError."""
    with scratch_directory() as scratch:
        source, library = Path(scratch, "variant.cpp"), Path(scratch, "variant.so")
        source.write_bytes(with_description(file.with_line_marker(), kernel))
        # Line tables show the lines that no problem reaches.
        log = run_tool(
            file.path, *command(), "-g1", *file.options, source, "-o", library, *link_flags()
        )
        return library.read_bytes(), log
