"""Compiles a variant of a host kernel into a shared library."""

import shlex
import tempfile
from pathlib import Path

from mneme._support.installation import build_settings
from mneme._support.text import encode
from mneme.variants.tools import run_tool
from mneme.variants.variant_file import VariantFile

#: The name of an array in the library. It holds the kernel's address, its invoker's address, and
#: the size of each parameter.
DESCRIPTION = "mnemeVariant"

_TRAILER = """
#line 1 "the search for the kernel"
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


def command() -> list[str]:
    """Hidden symbols keep two variants in one process from sharing their static variables."""
    settings = build_settings()
    options = f"-std=c++20 -O2 -shared -fPIC -fvisibility=hidden {settings['cflags']}"
    return shlex.split(f"{settings['cxx']} {options}")


def compile_library(file: VariantFile, kernel: str) -> tuple[bytes, str]:
    """Returns the library and the log. Raises CompileError and MachineError."""
    with tempfile.TemporaryDirectory(prefix="mneme-") as scratch:
        source, library = Path(scratch, "variant.cpp"), Path(scratch, "variant.so")
        source.write_bytes(file.with_line_marker() + encode(_TRAILER % (DESCRIPTION, kernel)))
        words = [*command(), *file.options, source, "-o", library]
        log = run_tool(file.path, *words, *shlex.split(build_settings()["ldflags"]))
        return library.read_bytes(), log
