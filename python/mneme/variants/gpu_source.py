"""Compiles CUDA C++ to PTX: with NVRTC, which is fast, or with nvcc if there is host code."""

import os
import re
import tempfile
from pathlib import Path

from mneme._support.child import Child
from mneme._support.text import encode
from mneme.errors import MachineError
from mneme.variants.tools import (
    REMEDY,
    TIME_LIMIT,
    CompileError,
    cuda_includes,
    find_tool,
    run_tool,
)
from mneme.variants.variant import Variant

#: How NVRTC says that a source needs a host compiler, or that an option is nvcc's.
_NEEDS_NVCC = re.compile(
    r"not allowed in JIT mode|cannot open source file|could not open source file"
    r"|unrecognized option"
)


def with_file_name(text: bytes, variant: Variant) -> bytes:
    """Makes the compiler's messages about a copy name the user's file."""
    name = re.sub(r'["\\\n]', "_", os.fspath(variant.path))
    return encode(f'#line 1 "{name}"\n') + text + b"\n"


def _with_nvcc(
    text: bytes, variant: Variant, instance: str, options: list[str]
) -> tuple[bytes, str]:
    text = with_file_name(text, variant)
    if instance:
        text += encode(f"void *mnemeInstantiate() {{ return (void *)&{instance}; }}\n")
    with tempfile.TemporaryDirectory(prefix="mneme-") as scratch:
        source, ptx = Path(scratch, "variant.cu"), Path(scratch, "variant.ptx")
        source.write_bytes(text)
        command = [find_tool("nvcc"), "-ptx", "-allow-unsupported-compiler", *options]
        log = run_tool(str(variant.path), *command, source, "-o", ptx)
        return ptx.read_bytes(), log


class CudaCompiler:
    """Any thread may use it. Each compilation that is under way has a helper process."""

    def __init__(self) -> None:
        self._idle: list[Child] = []
        self._helpers: list[Child] = []

    def _with_nvrtc(
        self, text: bytes, variant: Variant, instance: str, options: list[str]
    ) -> tuple[bytes, str]:
        try:
            helper = self._idle.pop()
        except IndexError:
            helper = Child("mneme.variants.nvrtc_helper")
            self._helpers.append(helper)
        words = list(map(encode, [*options, *cuda_includes()]))
        try:
            helper.connection.send((text, os.fsencode(variant.path), words, encode(instance)))
            if not helper.connection.poll(TIME_LIMIT):
                helper.kill()
                raise CompileError(f"NVRTC did not finish {variant.path} within {TIME_LIMIT} s")
            answer = helper.connection.recv()
        except (EOFError, OSError):
            raise CompileError(f"NVRTC died of {variant.path}: {helper.wait()}") from None
        self._idle.append(helper)
        if isinstance(answer, str):
            raise MachineError(f"NVRTC is needed and cannot be loaded ({answer}); {REMEDY}")
        ptx, log = answer[0], answer[1].decode(errors="replace")
        if ptx is None:
            raise CompileError(f"{variant.path} does not compile with NVRTC", log)
        return ptx, log

    def compile(
        self, text: bytes, variant: Variant, kernel: str, architecture: str
    ) -> tuple[bytes, str]:
        """Returns the PTX and the log. Raises CompileError and MachineError."""
        options = [f"-arch={architecture.replace('sm_', 'compute_')}", *variant._options()]
        if not any(re.match("--?std", flag) for flag in variant.flags):
            options.append("-std=c++20")
        try:
            return self._instantiate(text, variant, kernel if "<" in kernel else "", options)
        except CompileError as error:
            if "<" not in kernel or variant.kernel:
                raise
            try:  # The variant of a template need not be one.
                return self._instantiate(text, variant, "", options)
            except CompileError as plain:
                raise plain from error

    def _instantiate(
        self, text: bytes, variant: Variant, instance: str, options: list[str]
    ) -> tuple[bytes, str]:
        try:
            return self._with_nvrtc(text, variant, instance, options)
        except CompileError as error:
            if not _NEEDS_NVCC.search(error.log):
                raise
        except MachineError as error:
            try:
                find_tool("nvcc")
            except MachineError:
                raise error from None
        return _with_nvcc(text, variant, instance, options)

    def interrupt(self) -> None:
        """Ends the compilations that are under way."""
        for helper in self._helpers:
            helper.kill()

    def close(self) -> None:
        self._idle.clear()
        while self._helpers:
            self._helpers.pop().close()
