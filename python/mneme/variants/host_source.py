"""Compiles a variant of a host kernel into a shared library."""

import shlex
import tempfile
from pathlib import Path

from mneme._support.installation import build_settings
from mneme._support.text import encode
from mneme.variants.gpu_source import with_file_name
from mneme.variants.tools import run_tool
from mneme.variants.variant import Variant

#: The library's words: the kernel, its invoker, and the size of each parameter.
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


def compile_library(text: bytes, variant: Variant, kernel: str) -> tuple[bytes, str]:
    """Returns it and the log. Raises CompileError and MachineError."""
    with tempfile.TemporaryDirectory(prefix="mneme-") as scratch:
        source, library = Path(scratch, "variant.cpp"), Path(scratch, "variant.so")
        source.write_bytes(with_file_name(text, variant) + encode(_TRAILER % (DESCRIPTION, kernel)))
        words = [*command(), *variant._options(), source, "-o", library]
        log = run_tool(str(variant.path), *words, *shlex.split(build_settings()["ldflags"]))
        return library.read_bytes(), log
